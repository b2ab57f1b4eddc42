// Wide loads and stores, and registers exchanged within a warp.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/convert.hpp"
#include "convoy/gpu/arch/target.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Consecutive 32-bit words, aligned so that they move in as few instructions as possible.
template <int Count>
struct alignas(Count >= 4 ? 16 : 4 * Count) Words {
  std::uint32_t word[Count];

  CONVOY_DEVICE std::uint32_t& operator[](int i) { return word[i]; }
  CONVOY_DEVICE std::uint32_t operator[](int i) const { return word[i]; }
};

/// from + steps * stride, in one instruction. Left to itself, the compiler spends up to six on such an address.
template <class Byte>
CONVOY_DEVICE Byte* advance(Byte* from, int steps, int stride) {
  std::int64_t offset = 0;
  asm("mul.wide.s32 %0, %1, %2;" : "=l"(offset) : "r"(steps), "r"(stride));
  return from + offset;
}

/// An address from which several others advance(). The compiler would otherwise take its sum apart, and spend two more
/// instructions on each of them.
CONVOY_DEVICE const char* as_base(const char* address) {
  asm("" : "+l"(address));
  return address;
}

/// `value`, hidden from the compiler, which then keeps it in a register and does not work it out again in a loop.
CONVOY_DEVICE std::uint32_t pinned(std::uint32_t value) {
  return __shfl_sync(kAllLanes, value, static_cast<int>(threadIdx.x % kWarpSize));
}

/// The whole warp calls it, from Ampere on.
CONVOY_DEVICE int warp_minimum(int value) {
  asm volatile("redux.sync.min.s32 %0, %0, 0xffffffff;" : "+r"(value));
  return value;
}

/// Element `index` of the array of T that the words hold.
template <class T, int Count>
CONVOY_DEVICE T element_of(const Words<Count>& words, int index) {
  constexpr int kPerWord = 4 / sizeof(T);
  const std::uint32_t bits = words[index / kPerWord] >> (index % kPerWord * 32 / kPerWord);
  if constexpr (std::is_same_v<T, float>) {
    return __uint_as_float(bits);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(bits);
  } else {
    return T{static_cast<decltype(T::bits)>(bits)};
  }
}

/// The unsigned integer of this size.
template <int Bytes>
using BitsOf =
    std::conditional_t<Bytes == 4, std::uint32_t, std::conditional_t<Bytes == 2, std::uint16_t, std::uint8_t>>;

/// Drops the first element of the array of T that the words hold, and appends `element`.
template <class T, int Count>
CONVOY_DEVICE Words<Count> shift_in(const Words<Count>& words, T element) {
  Words<Count> shifted;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    shifted[i] = __funnelshift_rc(
        words[i], i + 1 < Count ? words[(i + 1) % Count] : bit_cast<BitsOf<sizeof(T)>>(element), 8 * sizeof(T));
  }
  return shifted;
}

template <int Count>
using BuiltinVector = std::conditional_t<Count == 4, uint4, std::conditional_t<Count == 2, uint2, std::uint32_t>>;

CONVOY_DEVICE Words<1> words_of(std::uint32_t v) { return {{v}}; }
CONVOY_DEVICE Words<2> words_of(uint2 v) { return {{v.x, v.y}}; }
CONVOY_DEVICE Words<4> words_of(uint4 v) { return {{v.x, v.y, v.z, v.w}}; }

template <int Count>
CONVOY_DEVICE Words<Count> load_words(const void* address) {
  return words_of(*static_cast<const BuiltinVector<Count>*>(address));
}

/// From global memory that nothing writes while the kernel runs.
template <int Count>
CONVOY_DEVICE Words<Count> load_constant_words(const void* address) {
  return words_of(__ldg(static_cast<const BuiltinVector<Count>*>(address)));
}

/// The bits of one element, from global memory that nothing writes while the kernel runs.
template <int Bytes>
CONVOY_DEVICE std::uint32_t load_constant_bits(const void* address) {
  return __ldg(static_cast<const BitsOf<Bytes>*>(address));
}

/// Either of the two above, by the size.
template <int Bytes>
CONVOY_DEVICE Words<(Bytes + 3) / 4> load_constant_piece(const void* address) {
  if constexpr (Bytes >= 4) {
    return load_constant_words<Bytes / 4>(address);
  } else {
    return {{load_constant_bits<Bytes>(address)}};
  }
}

/// Words of global memory, or else copies of `otherwise`. It needs no branch, so a run of them is in flight together.
/// Unlike the constant loads, it sees what the kernel ahead of a dependent launch wrote.
template <int Count>
CONVOY_DEVICE Words<Count> load_if(bool condition, const void* address, std::uint32_t otherwise = 0) {
  Words<Count> w;
#pragma unroll
  for (int i = 0; i < Count; ++i) w[i] = otherwise;
#define CONVOY_LOAD_IF(flag, load, ...)                                                        \
  asm volatile("{\n\t.reg .pred p;\n\tsetp.ne.b32 p, " flag ", 0;\n\t@p ld.global" load ";\n}" \
               : __VA_ARGS__                                                                   \
               : "r"(static_cast<int>(condition)), "l"(address))
  if constexpr (Count == 4) {
    CONVOY_LOAD_IF("%4", ".v4.b32 {%0, %1, %2, %3}, [%5]", "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]));
  } else if constexpr (Count == 2) {
    CONVOY_LOAD_IF("%2", ".v2.b32 {%0, %1}, [%3]", "+r"(w[0]), "+r"(w[1]));
  } else {
    CONVOY_LOAD_IF("%1", ".b32 %0, [%2]", "+r"(w[0]));
  }
#undef CONVOY_LOAD_IF
  return w;
}

template <int Count>
CONVOY_DEVICE void store_words(void* address, const Words<Count>& words) {
  if constexpr (Count == 1) {
    *static_cast<std::uint32_t*>(address) = words[0];
  } else if constexpr (Count == 2) {
    *static_cast<uint2*>(address) = {words[0], words[1]};
  } else {
#pragma unroll
    for (int i = 0; i < Count; i += 4) {
      static_cast<uint4*>(address)[i / 4] = {words[i], words[i + 1], words[i + 2], words[i + 3]};
    }
  }
}

/// A predicated store to global memory. An `if` would also pull the value's load under the condition, and so serialise
/// a run of loads and stores.
template <class T>
CONVOY_DEVICE void store_if(bool condition, void* address, const T& value) {
#define CONVOY_STORE_IF(type, operands, ...)                                                         \
  asm volatile("{\n\t.reg .pred p;\n\tsetp.ne.b32 p, %0, 0;\n\t@p st.global" type " [%1], " operands \
               ";\n}" ::"r"(static_cast<int>(condition)),                                            \
               "l"(address), __VA_ARGS__                                                             \
               : "memory")
  if constexpr (sizeof(T) == 16) {
    CONVOY_STORE_IF(".v4.b32", "{%2, %3, %4, %5}", "r"(value[0]), "r"(value[1]), "r"(value[2]), "r"(value[3]));
  } else if constexpr (sizeof(T) == 8) {
    CONVOY_STORE_IF(".v2.b32", "{%2, %3}", "r"(value[0]), "r"(value[1]));
  } else if constexpr (sizeof(T) == 4) {
    CONVOY_STORE_IF(".b32", "%2", "r"(value[0]));
  } else if constexpr (sizeof(T) == 2) {
    CONVOY_STORE_IF(".b16", "%2", "h"(value));
  } else {
    CONVOY_STORE_IF(".b8", "%2", "r"(std::uint32_t{value}));
  }
#undef CONVOY_STORE_IF
}

/// Transposes four vectors of four elements.
template <int Bytes>
CONVOY_DEVICE void transpose_quads(const Words<Bytes> (&from)[4], Words<Bytes> (&to)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (Bytes == 1) {
      const unsigned pairs = i < 2 ? 0x5140 : 0x7362;
      to[i][0] = __byte_perm(__byte_perm(from[0][0], from[1][0], pairs), __byte_perm(from[2][0], from[3][0], pairs),
                             i % 2 == 0 ? 0x5410 : 0x7632);
    } else {
#pragma unroll
      for (int j = 0; j < 2; ++j)
        to[i][j] = __byte_perm(from[2 * j][i / 2], from[2 * j + 1][i / 2], i % 2 == 0 ? 0x5410 : 0x7632);
    }
  }
}

/// Transposes a square held by `Count` lanes that lie `LaneStride` apart: afterwards values[i] of the j-th lane is what
/// values[j] of the i-th was. The whole warp calls it.
template <int LaneStride, int Count, class T>
CONVOY_DEVICE void transpose_across_lanes(T (&values)[Count]) {
#pragma unroll
  for (int bit = 1; bit < Count; bit *= 2) {
    const bool upper = (threadIdx.x & (bit * LaneStride)) != 0;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if ((i & bit) != 0) continue;
      const T received = __shfl_xor_sync(kAllLanes, upper ? values[i] : values[i + bit], bit * LaneStride);
      values[i] = upper ? received : values[i];
      values[i + bit] = upper ? values[i + bit] : received;
    }
  }
}

/// Calls body(item, index) on each item with one copy of the code. The items rotate through the first one's registers,
/// because a run-time index would send them to local memory.
template <class Item, int Count, class Body>
CONVOY_DEVICE void rolled_for_each(Item (&items)[Count], Body body) {
#pragma unroll 1
  for (int index = 0; index < Count; ++index) {
    Item item = items[0];
    body(item, index);
#pragma unroll
    for (int i = 0; i + 1 < Count; ++i) items[i] = items[i + 1];
    items[Count - 1] = item;
  }
}

CONVOY_END_PER_FILE
