#pragma once

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <utility>

namespace tickwise::cli {

// An open file or pipe, or none if its number is negative.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }

  int get() const { return number_; }

  // These two wait even for a pipe that another program has made non-blocking, and set errno when they fail.
  ssize_t read(char* bytes, std::size_t most) const {
    ssize_t count = 0;
    do {
      count = ::read(number_, bytes, most);
    } while (count < 0 && may_retry(POLLIN));
    return count;
  }

  bool write_all(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = ::write(number_, bytes.data(), bytes.size());
      if (count < 0 && !may_retry(POLLOUT)) return false;
      bytes.remove_prefix(std::max<ssize_t>(count, 0));
    }
    return true;
  }

 private:
  bool may_retry(decltype(pollfd::events) event) const {
    if (errno != EAGAIN) return errno == EINTR;
    pollfd wanted{.fd = number_, .events = event};
    return ::poll(&wanted, 1, -1) > 0 || errno == EINTR;
  }

  int number_;
};

}  // namespace tickwise::cli
