//! The kernel's helper functions, by their numbers in `enum bpf_func_id`.

use super::Helper;

const fn helper(number: u32, name: &'static str) -> Helper {
    Helper { number, name }
}

pub const MAP_LOOKUP_ELEM: Helper = helper(1, "map_lookup_elem");
pub const MAP_UPDATE_ELEM: Helper = helper(2, "map_update_elem");
pub const MAP_DELETE_ELEM: Helper = helper(3, "map_delete_elem");
pub const KTIME_GET_NS: Helper = helper(5, "ktime_get_ns");
pub const GET_PRANDOM_U32: Helper = helper(7, "get_prandom_u32");
pub const GET_SMP_PROCESSOR_ID: Helper = helper(8, "get_smp_processor_id");
pub const TAIL_CALL: Helper = helper(12, "tail_call");
pub const GET_STACK: Helper = helper(67, "get_stack");
pub const SEND_SIGNAL: Helper = helper(109, "send_signal");
pub const PROBE_READ_USER: Helper = helper(112, "probe_read_user");
pub const PROBE_READ_KERNEL: Helper = helper(113, "probe_read_kernel");
pub const PROBE_READ_USER_STR: Helper = helper(114, "probe_read_user_str");
pub const PROBE_READ_KERNEL_STR: Helper = helper(115, "probe_read_kernel_str");
pub const RINGBUF_OUTPUT: Helper = helper(130, "ringbuf_output");
pub const RINGBUF_QUERY: Helper = helper(134, "ringbuf_query");
pub const GET_TASK_STACK: Helper = helper(141, "get_task_stack");
pub const TASK_STORAGE_GET: Helper = helper(156, "task_storage_get");
pub const GET_CURRENT_TASK_BTF: Helper = helper(158, "get_current_task_btf");
pub const FOR_EACH_MAP_ELEM: Helper = helper(164, "for_each_map_elem");
pub const GET_ATTACH_COOKIE: Helper = helper(174, "get_attach_cookie");
pub const TASK_PT_REGS: Helper = helper(175, "task_pt_regs");
pub const LOOP: Helper = helper(181, "loop");
pub const GET_FUNC_ARG: Helper = helper(183, "get_func_arg");
pub const COPY_FROM_USER_TASK: Helper = helper(191, "copy_from_user_task");
pub const GET_FUNC_RET: Helper = helper(184, "get_func_ret");
