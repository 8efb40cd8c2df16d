## Several launches in one, for a CPU whose compiler has clang's atomics. `links` are their kernels as functions.
<%page args="kernel, links, slots, cores"/>\
## A link is given its ids but not its grid, so one that asks for the grid's size must not compile.
#pragma GCC poison get_global_size get_num_groups
% for link in links:
${link.text}

% endfor
// Runs the launches in `table` one after another. Each is cut into tasks, and all tasks are numbered in order.
// A work-item draws the next task once those of the earlier launches are done. It waits only for tasks that are
// running, and holds none while it waits, so one item alone gets through when the others have no core.
${kernel.signature} {
    ${kernel.pointers}
    global uchar *buffers[] = {
% for first in range(0, slots, 12):
        ${", ".join(f"slot{n}" for n in range(first, first + 12))},
% endfor
    };
    global uint *drawn = counters, *done = counters + 1, *left = counters + 2;

    // A launch is its tasks, the length of its arguments, its link, its items, its grid's width and height, and then
    // its arguments. The table ends with no tasks.
    global const ulong *launch = table;
    uint first_task = 0;
    while (true) {
        uint task = __atomic_load_n(drawn, __ATOMIC_RELAXED);
        while (launch[0] && task >= first_task + launch[0]) {
            first_task += launch[0];
            launch += 6 + launch[1];
        }
        if (!launch[0]) break;
        if (__atomic_load_n(done, __ATOMIC_ACQUIRE) < first_task) {
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
            continue;
        }
        if (!__atomic_compare_exchange_n(drawn, &task, task + 1, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) continue;

        global const ulong *words = launch + 6;
        const ulong share = task - first_task, width = launch[4], height = launch[5];
        const ulong first_item = share * launch[3] / launch[0], last_item = (share + 1) * launch[3] / launch[0];
        ulong4 id = (ulong4)(first_item % width, first_item / width % height, first_item / width / height, 0);
        for (ulong item = first_item; item < last_item; item++) {
            switch (launch[2]) {
% for number, link in enumerate(links):
                case ${number}: ${link.name}(
    % for n in range(0, 2 * link.pointers, 2):
                    buffers[words[${n}]], words[${n + 1}],
    % endfor
    % for n, scalar in enumerate(link.numbers, 2 * link.pointers):
                    as_${scalar.c}((${scalar.vector(1).unsigned})words[${n}]),
    % endfor
                    id);
                break;
% endfor
            }
            if (++id.x == width) {
                id.x = 0;
                if (++id.y == height) id.y = 0, id.z++;
            }
        }
        __atomic_fetch_add(done, 1, __ATOMIC_RELEASE);
    }
    // The last item to leave makes the counters ready for the next replay.
    if (__atomic_add_fetch(left, 1, __ATOMIC_ACQ_REL) == ${cores}) *drawn = *done = *left = 0;
}
