"""Instructions in which a warp holds a matrix, as fragments in the registers of its lanes.

Lane `4 * group + member` holds, of each block of a matrix,

- of a factor, word `member` of the four that line `group` has. A line is a row of A or a column of B;
- of an accumulator, the two elements of row `group` from column `2 * member` on.

That holds for every element type, and for `wmma` too, whose layout the manual leaves open. So a product is
lane exchanges and then plain arithmetic in each lane: exact on every target, and far slower than a matrix
unit.
"""
