#include "fnmatch.h"

#include <string.h>

/* What follows the pattern's first item if that stands for this letter, or else null. */
static const char *after_match(const char *pattern, char letter) {
    int is_negated = *pattern == '[' && (pattern[1] == '!' || pattern[1] == '^'), found = 0;
    const char *set = pattern + 1 + is_negated, *end = *pattern == '[' && *set ? strchr(set + 1, ']') : NULL;
    if (!end) return *pattern == '?' || *pattern == letter ? pattern + 1 : NULL;
    for (; set < end; set++) {
        char low = *set;
        if (set[1] == '-' && set + 2 < end) set += 2;
        found |= low <= letter && letter <= *set;
    }
    return found != is_negated ? end + 1 : NULL;
}

int fnmatch(const char *pattern, const char *text, int flags) {
    for (; *pattern != '*'; text++) {
        if (!*text) return *pattern != 0;
        if (!(pattern = after_match(pattern, *text))) return 1;
    }
    while (fnmatch(pattern + 1, text, flags))
        if (!*text++) return 1;
    return 0;
}
