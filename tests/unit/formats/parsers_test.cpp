#include <gtest/gtest.h>

#include <boost/json/serialize.hpp>

#include "formats/gguf.h"
#include "formats/model_files.h"
#include "formats/safetensors.h"
#include "formats/tensor_layout.h"
#include "support/errors.h"
#include "support/model_bytes.h"

namespace tickwise {
namespace {

using test::bytes_of;

constexpr std::uint64_t kHuge = std::uint64_t{1} << 62;

std::string u32(std::uint32_t number) {
  return bytes_of(number);
}

std::string u64(std::uint64_t number) {
  return bytes_of(number);
}

std::string counted(const std::string& text) {
  return u64(text.size()) + text;
}

std::string header(std::uint64_t tensors, std::uint64_t keys, std::uint32_t version = 3) {
  return "GGUF" + u32(version) + u64(tensors) + u64(keys);
}

std::string matrix(const std::string& name, std::uint64_t rows, std::uint64_t columns, std::uint32_t type = 0,
                   std::uint64_t offset = 0) {
  return counted(name) + u32(2) + u64(columns) + u64(rows) + u32(type) + u64(offset);
}

// With room for the data of small tensors. The result's tensors must not be read.
GgufContent gguf(std::string bytes) {
  bytes.append(4096, '\0');
  return parse_gguf(std::as_bytes(std::span(bytes)));
}

SafetensorsContent safetensors(const std::string& json, std::size_t data_bytes) {
  const std::string bytes = counted(json) + std::string(data_bytes, '\0');
  return parse_safetensors(std::as_bytes(std::span(bytes)));
}

std::string entry(const std::string& name, const std::string& type, const std::string& shape, const std::string& ends) {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + ends + "]}";
}

TEST(Gguf, ReadsEveryValueTypeThatTheGgufPackageWrites) {
  const json::object keys = open_model_files(test::fixture("tensor_types.gguf")).metadata;
  EXPECT_EQ(keys.at("value.uint8").as_int64(), 200);
  EXPECT_EQ(keys.at("value.int8").as_int64(), -100);
  EXPECT_EQ(keys.at("value.uint16").as_int64(), 60'000);
  EXPECT_EQ(keys.at("value.int16").as_int64(), -30'000);
  EXPECT_EQ(keys.at("value.uint32").as_int64(), 4'000'000'000);
  EXPECT_EQ(keys.at("value.int32").as_int64(), INT32_MIN);
  EXPECT_EQ(keys.at("value.uint64").as_uint64(), UINT64_MAX);
  EXPECT_EQ(keys.at("value.int64").as_int64(), INT64_MIN);
  EXPECT_EQ(keys.at("value.float32").as_double(), 0.25);
  EXPECT_EQ(keys.at("value.float64").as_double(), 0.1);
  EXPECT_TRUE(keys.at("value.bool").as_bool());
  EXPECT_EQ(keys.at("value.string").as_string(), "naïve");
  EXPECT_EQ(json::serialize(keys.at("value.nested")), "[[1,2],[3]]");
}

TEST(Gguf, ReadsOrRefusesByNameEachTensorTypeOfGgml) {
  const json::object keys = open_model_files(test::fixture("tensor_types.gguf")).metadata;
  const json::array& names = keys.at("types.names").as_array();
  ASSERT_GT(names.size(), 30);
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::string name(names[i].as_string());
    const std::string file = header(1, 0) + matrix("blk.7.w", 1, 256, keys.at("types.numbers").at(i).as_int64());
    if (const auto type = tensor_type_named(name)) {
      EXPECT_EQ(gguf(file).tensors.at(0).type, *type);
    } else {
      EXPECT_REFUSED(gguf(file), "tensor 'blk.7.w' has the type '" + name + "', which is not supported");
    }
  }
  EXPECT_REFUSED(gguf(header(1, 0) + matrix("w", 1, 256, 999)), "'number 999'");
}

TEST(Gguf, ReadsVersionsTwoAndThreeOnly) {
  EXPECT_EQ(gguf(header(1, 0, 2) + matrix("w", 3, 5)).tensors.at(0).shape, (std::vector<std::int64_t>{3, 5}));
  EXPECT_REFUSED(gguf(header(0, 0, 1)), "version 1 is not supported");
  EXPECT_REFUSED(gguf(header(0, 0, 3 << 24)), "big-endian");
  EXPECT_REFUSED(gguf("<!DOCTYPE html>"), "not a GGUF file");
}

TEST(Gguf, TrustsNoCount) {
  const std::string key = header(0, 1) + counted("k");
  EXPECT_REFUSED(gguf(header(kHuge, 0)), "tensors, and the limit is");
  EXPECT_REFUSED(gguf(header(0, kHuge)), "keys, and the limit is");
  EXPECT_REFUSED(gguf(header(0, 1) + u64(UINT64_MAX)), "bytes in a string");
  EXPECT_REFUSED(gguf(key + u32(9) + u32(0) + u64(kHuge)), "items in an array");
  EXPECT_REFUSED(gguf(key + u32(9) + u32(0) + u64(1'000'000)), "truncated");
  EXPECT_REFUSED(gguf(key + u32(13)), "13 is not a value type");
  std::string nested = key + u32(9);
  for (int depth = 0; depth < 1000; ++depth) nested += u32(9) + u64(1);
  EXPECT_REFUSED(gguf(nested), "nested deeper");
  EXPECT_REFUSED(gguf(header(0, 2) + counted("k") + u32(4) + u32(1) + counted("k") + u32(4) + u32(2)),
                 "'k' appears twice");
}

TEST(Gguf, TrustsNoTensorDescription) {
  const std::string one = header(1, 0);
  EXPECT_REFUSED(gguf(one + counted("w") + u32(5)), "5 dimensions");
  EXPECT_REFUSED(gguf(one + matrix("w", 1ULL << 32, 1ULL << 32)), "impossibly large shape");
  EXPECT_REFUSED(gguf(one + matrix("w", 1, kHuge)), "impossibly large shape");
  EXPECT_REFUSED(gguf(one + matrix("w", UINT64_MAX, 0)), "impossibly large shape");
  EXPECT_REFUSED(gguf(one + matrix("w", 1, 8, 0, UINT64_MAX - 31)), "impossibly large offset");
  EXPECT_REFUSED(gguf(one + matrix("w", 0, 0, 0, 8192)), "truncated");
  EXPECT_REFUSED(gguf(one + matrix("w", 1, 8, 0, 4)), "multiple of 32 bytes");
  EXPECT_REFUSED(gguf(one + matrix("w", 4, 576, 12)), "not a multiple of the 256 in a Q4_K block");
  EXPECT_REFUSED(gguf(header(2, 0) + matrix("a", 1, 9) + matrix("b", 1, 8, 0, 32)), "'a' and 'b' overlap");
  for (const std::uint32_t alignment : {0U, 48U, 1U << 31}) {
    EXPECT_REFUSED(gguf(header(0, 1) + counted("general.alignment") + u32(4) + u32(alignment)),
                   "general.alignment must");
  }
}

TEST(Safetensors, SetsAsideTensorsOfOtherTypes) {
  const SafetensorsContent content =
      safetensors(R"({"__metadata__":{"format":"pt"},)" + entry("ids", "I64", "2", "0,16") + "," +
                      entry("w", "BF16", "2,3", "16,28") + "," + entry("scalar", "F32", "", "28,32") + "," +
                      entry("empty", "F16", "0,4", "16,16") + "}  ",
                  32);
  ASSERT_EQ(content.tensors.size(), 3);
  EXPECT_EQ(content.tensors[0].type, TensorType::BF16);
  EXPECT_EQ(content.tensors[0].bytes.size(), 12);
  EXPECT_EQ(content.unsupported.at("ids"), "I64");
}

TEST(Safetensors, TrustsNoSize) {
  const auto one = [](const std::string& shape, const std::string& ends) {
    return safetensors("{" + entry("w", "F32", shape, ends) + "}", 16);
  };
  EXPECT_REFUSED(one("5", "0,16"), "has 16 bytes, but its shape and type need 20");
  EXPECT_REFUSED(one("4611686018427387908", "0,16"), "impossibly large shape");
  EXPECT_REFUSED(one("-2,-2", "0,16"), "tensor 'w': shape must be an array of integers");
  EXPECT_REFUSED(one("4", "16,0"), "a start and an end");
  EXPECT_REFUSED(one("4", "0"), "a start and an end");
  EXPECT_REFUSED(one("4", "8,24"), "truncated");
  EXPECT_REFUSED(one("4", "0,18446744073709551615"), "data_offsets must be");
  const auto two = [](const std::string& second, const std::string& ends) {
    return safetensors("{" + entry("a", "F32", "2", "0,8") + "," + entry(second, "F32", "2", ends) + "}", 16);
  };
  EXPECT_REFUSED(two("b", "4,12"), "'a' and 'b' overlap");
  EXPECT_REFUSED(two("a", "8,16"), "8 bytes belong to no tensor");
  EXPECT_REFUSED(safetensors("[]", 0), "not a JSON object");
  EXPECT_REFUSED(safetensors(R"({"w":3})", 0), "tensor 'w': expected an object");
  EXPECT_REFUSED(safetensors(std::string(100'000, '['), 0), "nested deeper");
  const std::string endless = u64(UINT64_MAX) + "{}";
  EXPECT_REFUSED(parse_safetensors(std::as_bytes(std::span(endless))), "not a safetensors file");
}

template <class Content>
void expect_damage_is_contained(const char* name, Content (*parse)(std::span<const std::byte>)) {
  const std::string clean = test::read_bytes(test::tiny_model(name));
  std::size_t header_bytes = clean.size();
  for (const Tensor& tensor : parse(std::as_bytes(std::span(clean))).tensors) header_bytes -= tensor.bytes.size();
  std::mt19937 random(1);
  int accepted = 0;
  constexpr int kRounds = 2000;
  for (int round = 0; round < kRounds; ++round) {
    const std::string damaged = test::corrupted(clean, header_bytes, random);
    const auto bytes = std::as_bytes(std::span(damaged));
    try {
      for (const Tensor& tensor : parse(bytes).tensors) {
        ASSERT_GE(tensor.bytes.data(), bytes.data());
        ASSERT_LE(tensor.bytes.data() + tensor.bytes.size(), bytes.data() + bytes.size());
        ASSERT_EQ(tensor.bytes.size(), tensor_bytes(tensor.name, tensor.type, tensor.shape));
      }
      ++accepted;
    } catch (const Error& error) {
      ASSERT_EQ(std::string_view(error.what()).find('\n'), std::string_view::npos);
    }
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kRounds);
  for (std::size_t size = 0; size < clean.size(); size += 1 + size / 8) {
    EXPECT_REFUSED(parse(std::as_bytes(std::span(clean).first(size))), "the file is truncated");
  }
}

TEST(Parsers, ADamagedHeaderIsRefusedOrStaysInsideTheFile) {
  expect_damage_is_contained("mistral-00003-of-00003.gguf", parse_gguf);
  expect_damage_is_contained("llama3.gguf", parse_gguf);
  expect_damage_is_contained("llama3/model.safetensors", parse_safetensors);
}

}  // namespace
}  // namespace tickwise
