/* Marks what a library exports. */
#pragma once
#define EXPORT __attribute__((visibility("default")))
