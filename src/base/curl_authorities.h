#pragma once

#include <curl/curl.h>
#include <unistd.h>

#include <initializer_list>

namespace tickwise {

// A wheel's libcurl looks for the authorities' certificates where the machine that built it has them. If this machine
// has none there, the transfer gets them from where other distributions keep them.
inline void trust_system_authorities(CURL* transfer) {
  const char* built_in = nullptr;
  curl_easy_getinfo(transfer, CURLINFO_CAINFO, &built_in);
  if (built_in == nullptr || ::access(built_in, R_OK) == 0) return;
  const char* found = nullptr;  // A missing file would fail the transfer, even with a folder to fall back on.
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt",  // Debian, Arch
                           "/etc/pki/tls/certs/ca-bundle.crt",    // Red Hat
                           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                           "/etc/ssl/ca-bundle.pem",  // SUSE
                           "/etc/ssl/cert.pem"}) {
    if (found == nullptr && ::access(file, R_OK) == 0) found = file;
  }
  curl_easy_setopt(transfer, CURLOPT_CAINFO, found);
  curl_easy_setopt(transfer, CURLOPT_PROXY_CAINFO, found);
}

}  // namespace tickwise
