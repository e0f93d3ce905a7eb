// A periodic grid of SIZE x SIZE cells, with one work-item per cell. The host defines SIZE.

// Return the index of the cell at the offset (dx, dy) from this work-item's.
static inline int get_cell_index(int dx, int dy)
{
    int x = (get_global_id(0) + SIZE + dx) % SIZE, y = (get_global_id(1) + SIZE + dy) % SIZE;
    return y * SIZE + x;
}
