; Stand-ins for intrinsics that OpenCL's SPIR-V lacks.

define internal i32 @swap_fields(i32 %word, i32 %mask, i32 %width) nounwind {
  %low = and i32 %word, %mask
  %up = shl i32 %low, %width
  %down = lshr i32 %word, %width
  %high = and i32 %down, %mask
  %swapped = or i32 %up, %high
  ret i32 %swapped
}

define internal i32 @our.bitreverse.i32(i32 %word) nounwind {
  %bits = call i32 @swap_fields(i32 %word, i32 u0x55555555, i32 1)
  %pairs = call i32 @swap_fields(i32 %bits, i32 u0x33333333, i32 2)
  %nibbles = call i32 @swap_fields(i32 %pairs, i32 u0x0f0f0f0f, i32 4)
  %bytes = call i32 @swap_fields(i32 %nibbles, i32 u0x00ff00ff, i32 8)
  %halves = call i32 @swap_fields(i32 %bytes, i32 u0x0000ffff, i32 16)
  ret i32 %halves
}

define internal i64 @our.bitreverse.i64(i64 %words) nounwind {
  %low = trunc i64 %words to i32
  %upper = lshr i64 %words, 32
  %high = trunc i64 %upper to i32
  %new_high = call i32 @our.bitreverse.i32(i32 %low)
  %new_low = call i32 @our.bitreverse.i32(i32 %high)
  %wide_high = zext i32 %new_high to i64
  %wide_low = zext i32 %new_low to i64
  %placed = shl i64 %wide_high, 32
  %reversed = or i64 %placed, %wide_low
  ret i64 %reversed
}
