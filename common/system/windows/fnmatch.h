/* POSIX's matching of a pattern with *, ? and [sets]. It gives 0 for a match, and takes no flags. */
#pragma once

int fnmatch(const char *pattern, const char *text, int flags);
