#pragma once

#include <protozero/pbf_reader.hpp>
#include <string>
#include <vector>

namespace tickwise::telemetry {

// A protobuf message, read by field number.
struct Wire {
  std::string bytes;

  template <class Value>
  std::vector<Value> each(int field, Value (protozero::pbf_reader::*get)()) const {
    std::vector<Value> values;
    for (protozero::pbf_reader reader(bytes); reader.next(field);) values.push_back((reader.*get)());
    return values;
  }

  std::vector<Wire> all(int field) const {
    std::vector<Wire> messages;
    for (std::string& part : each(field, &protozero::pbf_reader::get_string)) messages.push_back({std::move(part)});
    return messages;
  }

  Wire operator[](int field) const { return all(field).at(0); }
  std::uint64_t varint(int field) const { return each(field, &protozero::pbf_reader::get_uint64).at(0); }
  std::uint64_t fixed(int field) const { return each(field, &protozero::pbf_reader::get_fixed64).at(0); }
  double real(int field) const { return each(field, &protozero::pbf_reader::get_double).at(0); }
  std::vector<std::int64_t> zigzags(int field) const { return each(field, &protozero::pbf_reader::get_sint64); }

  // The second field of the pair whose first is `key`, among those in `field`.
  Wire paired(int field, std::string_view key) const {
    for (const Wire& pair : all(field)) {
      if (pair[1].bytes == key) return pair[2];
    }
    return {};
  }
};

}  // namespace tickwise::telemetry
