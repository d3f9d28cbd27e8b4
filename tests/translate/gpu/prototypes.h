// Whether a C function takes what a prototype of translate/library.py passes, one letter for each argument.
#include <cstddef>
#include <cstdint>
#include <type_traits>

template <class T>
constexpr bool passes_as(char letter) {
    constexpr bool number = std::is_integral_v<T> || std::is_enum_v<T>;
    switch (letter) {
    case 'i': return sizeof(T) == 4 && (std::is_enum_v<T> || (number && std::is_signed_v<T>));
    case 'u': return sizeof(T) <= 4 && std::is_unsigned_v<T>;
    case 'q': return sizeof(T) == 8 && !std::is_floating_point_v<T>;  // comgr's handles are structures of one word
    case 'p': return std::is_pointer_v<T>;
    default: return false;
    }
}

template <class Result, class... Parameters>
constexpr bool takes(Result (*)(Parameters...), const char *letters) {
    return (passes_as<Parameters>(*letters++) && ...) && !*letters;
}

// The number in a macro such as ((void*)0x01), which is no constant expression.
#define TEXT(macro) #macro
#define NUMBER(macro) last_digit(TEXT(macro))
template <size_t SIZE>
constexpr int last_digit(const char (&text)[SIZE]) {
    return text[SIZE - 3] - '0';
}
