/* Marks what a library exports. */
#pragma once
#define EXPORT __declspec(dllexport)
