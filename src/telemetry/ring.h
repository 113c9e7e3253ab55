#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>
#include <vector>

// Plain values passed between threads with no lock. Neither writers nor readers ever wait.
namespace tickwise::telemetry {

// A sequence lock around one value. The value is held in atomic words, so a torn read is detected and is no data race.
template <class T>
class Slot {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  // Gives up if another thread is writing.
  void store(const T& value) {
    std::uint64_t version = version_.load(std::memory_order_relaxed);
    if (version % 2 != 0 || !version_.compare_exchange_strong(version, version + 1, std::memory_order_acquire)) return;
    std::array<std::uint64_t, kWords> words{};
    std::memcpy(words.data(), &value, sizeof(T));
    for (std::size_t index = 0; index < kWords; ++index) words_[index].store(words[index], std::memory_order_release);
    version_.store(version + 2, std::memory_order_release);
  }

  // Nothing if it was never written, or is being written.
  std::optional<T> load() const {
    const std::uint64_t version = version_.load(std::memory_order_acquire);
    if (version == 0 || version % 2 != 0) return std::nullopt;
    std::array<std::uint64_t, kWords> words;
    for (std::size_t index = 0; index < kWords; ++index) words[index] = words_[index].load(std::memory_order_acquire);
    if (version_.load(std::memory_order_relaxed) != version) return std::nullopt;
    T value;
    std::memcpy(static_cast<void*>(&value), words.data(), sizeof(T));
    return value;
  }

 private:
  static constexpr std::size_t kWords = (sizeof(T) + 7) / 8;
  std::atomic<std::uint64_t> version_{0};
  std::array<std::atomic<std::uint64_t>, kWords> words_{};
};

// The last `capacity` values that any threads have pushed. Indices start at 1.
template <class T>
class Ring {
 public:
  explicit Ring(std::size_t capacity) : slots_(capacity > 0 ? capacity : 1) {}

  void push(const T& value) {
    const std::uint64_t index = ++newest_;
    slots_[index % slots_.size()].store({index, value});
  }

  // Calls visit(index, value), newest first, until it returns false. It passes over a value that is being written.
  template <class Visit>
  void visit_newest_first(const Visit& visit) const {
    const std::uint64_t newest = newest_;
    for (std::uint64_t index = newest; index > 0 && newest - index < slots_.size(); --index) {
      const std::optional<Entry> entry = slots_[index % slots_.size()].load();
      if (entry && entry->index == index && !visit(index, entry->value)) return;
    }
  }

 private:
  struct Entry {
    std::uint64_t index;
    T value;
  };
  std::vector<Slot<Entry>> slots_;
  std::atomic<std::uint64_t> newest_{0};
};

// The value that one thread at a time last stored, whole. A writer that is stopped halfway holds no reader up.
template <class T>
class Latest {
 public:
  void store(const T& value) {
    const std::uint64_t next = stores_.load(std::memory_order_relaxed) + 1;
    slots_[next % 2].store(value);
    stores_.store(next, std::memory_order_release);
  }

  T load() const {
    for (;;) {
      const std::uint64_t stores = stores_.load(std::memory_order_acquire);
      if (stores == 0) return T();
      if (const std::optional<T> value = slots_[stores % 2].load()) return *value;
    }
  }

 private:
  std::array<Slot<T>, 2> slots_;
  std::atomic<std::uint64_t> stores_{0};
};

}  // namespace tickwise::telemetry
