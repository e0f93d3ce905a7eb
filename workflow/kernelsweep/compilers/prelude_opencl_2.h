/* What OpenCL C 2.0 adds to prelude.h on amdgcn, except the collectives, which are in amd_builtins.py. */
typedef enum {
    memory_order_relaxed = __ATOMIC_RELAXED,
    memory_order_acquire = __ATOMIC_ACQUIRE,
    memory_order_release = __ATOMIC_RELEASE,
    memory_order_acq_rel = __ATOMIC_ACQ_REL,
    memory_order_seq_cst = __ATOMIC_SEQ_CST
} memory_order;
typedef enum {
    memory_scope_work_item = __OPENCL_MEMORY_SCOPE_WORK_ITEM,
    memory_scope_sub_group = __OPENCL_MEMORY_SCOPE_SUB_GROUP,
    memory_scope_work_group = __OPENCL_MEMORY_SCOPE_WORK_GROUP,
    memory_scope_device = __OPENCL_MEMORY_SCOPE_DEVICE,
    memory_scope_all_svm_devices = __OPENCL_MEMORY_SCOPE_ALL_SVM_DEVICES
} memory_scope;

KS_INLINE void atomic_work_item_fence(uint flags, memory_order order, memory_scope scope) {
    if (scope == memory_scope_all_svm_devices) __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
    else if (scope == memory_scope_device) __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
    else mem_fence(flags);
}
KS_INLINE void work_group_barrier(uint flags) { barrier(flags); }
KS_INLINE void work_group_barrier(uint flags, memory_scope scope) { barrier(flags); }
KS_INLINE void sub_group_barrier(uint flags) { __builtin_amdgcn_wave_barrier(); }
KS_INLINE void sub_group_barrier(uint flags, memory_scope scope) { sub_group_barrier(flags); }

KS_INLINE size_t get_enqueued_local_size(uint d) { return get_local_size(d); }
KS_INLINE size_t get_local_linear_id(void) {
    return (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
}
KS_INLINE size_t get_global_linear_id(void) {
    return (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0);
}
#define KS_WORK_GROUP_SIZE ((uint)(get_local_size(0) * get_local_size(1) * get_local_size(2)))
KS_INLINE uint get_max_sub_group_size(void) { return 64; }
KS_INLINE uint get_sub_group_id(void) { return (uint)get_local_linear_id() / 64; }
KS_INLINE uint get_sub_group_local_id(void) { return (uint)get_local_linear_id() % 64; }
KS_INLINE uint get_num_sub_groups(void) { return (KS_WORK_GROUP_SIZE + 63) / 64; }
KS_INLINE uint get_enqueued_num_sub_groups(void) { return get_num_sub_groups(); }
KS_INLINE uint get_sub_group_size(void) {
    return __builtin_elementwise_min(64u, KS_WORK_GROUP_SIZE - 64 * get_sub_group_id());
}

/* Each macro appends the default order and scope, then takes as many arguments as the built-in has. */
#define KS_ORDER memory_order_seq_cst
#define KS_TAKE_3(name, a, b, c, ...) __opencl_atomic_##name(a, b, c)
#define KS_TAKE_4(name, a, b, c, d, ...) __opencl_atomic_##name(a, b, c, d)
#define KS_TAKE_6(name, a, b, c, d, e, f, ...) __opencl_atomic_##name(a, b, c, d, e, f)
#define atomic_init __opencl_atomic_init
#define atomic_load_explicit(...) KS_TAKE_3(load, __VA_ARGS__, memory_scope_device)
#define atomic_load(p) atomic_load_explicit(p, KS_ORDER)
#define atomic_store_explicit(...) KS_TAKE_4(store, __VA_ARGS__, memory_scope_device)
#define atomic_store(p, a) atomic_store_explicit(p, a, KS_ORDER)
#define atomic_exchange_explicit(...) KS_TAKE_4(exchange, __VA_ARGS__, memory_scope_device)
#define atomic_exchange(p, a) atomic_exchange_explicit(p, a, KS_ORDER)
#define atomic_fetch_add_explicit(...) KS_TAKE_4(fetch_add, __VA_ARGS__, memory_scope_device)
#define atomic_fetch_add(p, a) atomic_fetch_add_explicit(p, a, KS_ORDER)
#define atomic_fetch_sub_explicit(...) KS_TAKE_4(fetch_sub, __VA_ARGS__, memory_scope_device)
#define atomic_fetch_sub(p, a) atomic_fetch_sub_explicit(p, a, KS_ORDER)
#define atomic_fetch_and_explicit(...) KS_TAKE_4(fetch_and, __VA_ARGS__, memory_scope_device)
#define atomic_fetch_and(p, a) atomic_fetch_and_explicit(p, a, KS_ORDER)
#define atomic_fetch_or_explicit(...) KS_TAKE_4(fetch_or, __VA_ARGS__, memory_scope_device)
#define atomic_fetch_or(p, a) atomic_fetch_or_explicit(p, a, KS_ORDER)
#define atomic_fetch_xor_explicit(...) KS_TAKE_4(fetch_xor, __VA_ARGS__, memory_scope_device)
#define atomic_fetch_xor(p, a) atomic_fetch_xor_explicit(p, a, KS_ORDER)
#define atomic_fetch_min_explicit(...) KS_TAKE_4(fetch_min, __VA_ARGS__, memory_scope_device)
#define atomic_fetch_min(p, a) atomic_fetch_min_explicit(p, a, KS_ORDER)
#define atomic_fetch_max_explicit(...) KS_TAKE_4(fetch_max, __VA_ARGS__, memory_scope_device)
#define atomic_fetch_max(p, a) atomic_fetch_max_explicit(p, a, KS_ORDER)
#define atomic_compare_exchange_strong_explicit(...) \
    KS_TAKE_6(compare_exchange_strong, __VA_ARGS__, memory_scope_device)
#define atomic_compare_exchange_strong(p, a, b) atomic_compare_exchange_strong_explicit(p, a, b, KS_ORDER, KS_ORDER)
#define atomic_compare_exchange_weak_explicit(...) \
    KS_TAKE_6(compare_exchange_weak, __VA_ARGS__, memory_scope_device)
#define atomic_compare_exchange_weak(p, a, b) atomic_compare_exchange_weak_explicit(p, a, b, KS_ORDER, KS_ORDER)
