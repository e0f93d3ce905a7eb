typedef struct {
    float rate;
    int count;
} Material;
