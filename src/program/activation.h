#pragma once

namespace tickwise {

// How an MLP makes a hidden value of a gate value g and an up value u.
struct Activation {
  enum class Kind {
    Silu,           // g * sigmoid(g) * u
    Gelu,           // g * Phi(g) * u, where Phi is the normal distribution function
    GeluTanh,       // The same, with the tanh approximation of Phi.
    ClampedSwiglu,  // g * sigmoid(alpha * g) * (u + 1), once g is cut to at most `limit`, and u to [-limit, limit]
  };
  Kind kind = Kind::Silu;
  float alpha = 0;
  float limit = 0;
};

}  // namespace tickwise
