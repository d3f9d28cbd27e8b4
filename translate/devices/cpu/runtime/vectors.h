INLINE bool load_vectors(Warp *warp, u32 mask, u32 element, u32 count, const Places *places) { return false; }
INLINE bool store_vectors(Warp *warp, u32 mask, u32 element, u32 count, const Places *places) { return false; }
