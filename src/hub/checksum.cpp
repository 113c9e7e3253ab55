#include "hub/checksum.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "base/files.h"
#include "hub/names.h"

namespace tickwise::hub {

bool has_checksum(const std::filesystem::path& path, std::string_view checksum) {
  constexpr std::size_t kPieceBytes = std::size_t{8} << 20;
  const auto check = [](int result) {
    if (result != 1) fail(Status::Unknown, "OpenSSL could not compute a checksum");
  };
  const MappedFile file(path);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(EVP_DigestInit(context.get(), is_sha1(checksum) ? EVP_sha1() : EVP_sha256()));
  if (is_sha1(checksum)) {
    const std::string header = fmt::format("blob {}", file.bytes().size());
    check(EVP_DigestUpdate(context.get(), header.c_str(), header.size() + 1));  // Git hashes the final zero too.
  }
  for (std::span<const std::byte> rest = file.bytes(); !rest.empty();) {
    const std::span<const std::byte> piece = rest.first(std::min(rest.size(), kPieceBytes));
    check(EVP_DigestUpdate(context.get(), piece.data(), piece.size()));
    file.release(piece);
    rest = rest.subspan(piece.size());
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  check(EVP_DigestFinal(context.get(), digest.data(), &size));
  std::string hex;
  for (unsigned i = 0; i < size; ++i) hex += fmt::format("{:02x}", digest[i]);
  return hex == checksum;
}

}  // namespace tickwise::hub
