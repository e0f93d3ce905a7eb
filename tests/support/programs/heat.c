/* heat KERNEL_DIRECTORY [ITERATIONS [AMPLITUDE [EXIT_STATUS]]]: diffusion between two buffers, then a reduction.
   It prints the sum of each group of cells. */
#include <unistd.h>

#include "heat_types.h"
#include "host.h"

enum { CELL_COUNT = 1024, GROUP_SIZE = 64, GROUP_COUNT = CELL_COUNT / GROUP_SIZE };

int main(int argument_count, char** arguments) {
    int iteration_count = argument_count > 2 ? atoi(arguments[2]) : 20;
    float amplitude = argument_count > 3 ? atof(arguments[3]) : 1, cells[CELL_COUNT], sums[GROUP_COUNT];
    for (int index = 0; index < CELL_COUNT; index++) cells[index] = amplitude * (1 + index * 37 % 101 / 101.0f);

    CHECK(chdir(arguments[1]));
    open_device();
    Handle program = build_program("heat.cl", "-I . -DGROUP_SIZE=64");
    Handle diffuse = clCreateKernel(program, "diffuse", NULL), sum_groups = clCreateKernel(program, "sum_groups", NULL);
    Handle buffers[2] = {clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof cells, cells, NULL),
                         clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof cells, NULL, NULL)};
    Handle sum_buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof sums, NULL, NULL);
    size_t global_size = CELL_COUNT, local_size = GROUP_SIZE;
    Material material = {0.2f, CELL_COUNT};

    for (int iteration = 0; iteration < iteration_count; iteration++) {
        SET_ARGUMENT(diffuse, 0, material);
        SET_ARGUMENT(diffuse, 1, buffers[iteration % 2]);
        SET_ARGUMENT(diffuse, 2, buffers[1 - iteration % 2]);
        CHECK(clEnqueueNDRangeKernel(queue, diffuse, 1, NULL, &global_size, &local_size, 0, NULL, NULL));
    }
    SET_ARGUMENT(sum_groups, 0, buffers[iteration_count % 2]);
    CHECK(clSetKernelArg(sum_groups, 1, GROUP_SIZE * sizeof(float), NULL));
    SET_ARGUMENT(sum_groups, 2, sum_buffer);
    CHECK(clEnqueueNDRangeKernel(queue, sum_groups, 1, NULL, &global_size, &local_size, 0, NULL, NULL));
    CHECK(clEnqueueReadBuffer(queue, sum_buffer, 1, 0, sizeof sums, sums, 0, NULL, NULL));

    for (int index = 0; index < GROUP_COUNT; index++) printf("%.9g\n", sums[index]);
    return argument_count > 4 ? atoi(arguments[4]) : 0;
}
