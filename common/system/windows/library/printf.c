/* The functions of stdio.h that Microsoft's C runtime exports only in a general form. Some versions of MinGW's
 * headers define them inline, so they have other names here.
 */
#include <stdarg.h>
#include <stdio.h>

enum { AS_IN_THE_STANDARD = 2 };

int print_list(char *text, size_t size, const char *format, va_list arguments) {
    return __stdio_common_vsprintf(AS_IN_THE_STANDARD, text, size, format, NULL, arguments);
}

int print_text(char *text, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = print_list(text, size, format, arguments);
    va_end(arguments);
    return length;
}

int print_to_file(FILE *file, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = __stdio_common_vfprintf(0, file, format, NULL, arguments);
    va_end(arguments);
    return length;
}

__asm__(".section .drectve\n"
        ".ascii \" -alternatename:vsnprintf=print_list -alternatename:snprintf=print_text\"\n"
        ".ascii \" -alternatename:fprintf=print_to_file\"\n"
        ".text\n");
