## How a work-group fills a block. Copies are gathered into batches by `commit`, and may land as late as the `wait`
## for theirs. The stand-in for cp.async spoils the target at once and writes it only then, so that either fault shows.
<%page args="kernel, fragment"/>

<%def name="functions()">\
% if fragment.defers_copies:
typedef struct { local uint4 *to; uint4 bits; int batch; } Copy;

% endif
// Copies up to `count` adjacent elements into 16 bytes, with zeros for the rest. `from` may have any alignment.
INLINE void copy_chunk(local ${fragment.stored.c} *to, global const ${fragment.stored.c} *from, int count\
${", Copy *copy" if fragment.defers_copies else ""}) {
    if (count >= ${fragment.chunk} && (size_t)from % 16 == 0) {
% if fragment.defers_copies:
        copy->to = (local uint4 *)to;
        copy->bits = *(global const uint4 *)from;
        *(local uint4 *)to = 0x7fff7fff;
% elif fragment.has_async_copy:
        __asm__ volatile(
            "cp.async.cg.shared.global [%0], [%1], 16;" : : "r"((uint)(size_t)to), "l"((ulong)from) : "memory");
% else:
        *(local uint4 *)to = *(global const uint4 *)from;
% endif
    } else if (count <= 0) {
        *(local uint4 *)to = 0;
    } else {
        #pragma unroll 2
        for (int i = 0; i < ${fragment.chunk}; i++) to[i] = i < count ? from[i] : 0;
    }
}\
</%def>

## `blocks` are all those that are copied.
<%def name="enter(blocks)">\
% if fragment.defers_copies:
    enum { most_copies = ${sum(block.buffers * -(-block.chunks // kernel.local_size[0]) for block in blocks)} };
    Copy copies[most_copies];
    int started = 0, landed = 0, batches = 0;\
% endif
</%def>

## Runs its body `count` times in all, with `task` set. Neighbouring items take neighbouring tasks.
<%def name="each_task(count)">\
% if count % kernel.local_size[0]:
    for (int task = item; task < ${count}; task += ${kernel.local_size[0]}) {
% else:
    #pragma unroll
    for (int pass = 0; pass < ${count // kernel.local_size[0]}; pass++) {
        const int task = item + pass * ${kernel.local_size[0]};
% endif
        ${caller.body()}
    }\
</%def>

## Declares the `block_line` and `block_k` where the chunk `task` of a block starts.
<%def name="find_chunk(block)">\
    const int ${"block_k" if block.is_across else "block_line"} = ${over("task", block.shape[1] // fragment.chunk)};
    const int ${"block_line" if block.is_across else "block_k"} = \
${times(modulo("task", block.shape[1] // fragment.chunk), fragment.chunk)};\
</%def>

## Copies `count` elements from the pointer `source` to the chunk that was found.
<%def name="copy(block, buffer, source, count)">\
% if fragment.defers_copies:
    Copy *copy = &copies[started++ % most_copies];
    copy->to = 0, copy->batch = batches;
% endif
    copy_chunk(
        ${block.at("block_line", "block_k", buffer)},
        (global const ${fragment.stored.c} *)${grouped(source)},
        ${count}${", copy" if fragment.defers_copies else ""});\
</%def>

<%def name="commit()">\
% if fragment.defers_copies:
    batches++;\
% elif fragment.has_async_copy:
    __asm__ volatile("cp.async.commit_group;" : : : "memory");\
% endif
</%def>

## Waits for all but the `latest` few batches, of every item in the group.
<%def name="wait(latest=0)">\
% if fragment.defers_copies:
    for (; landed < started && copies[landed % most_copies].batch < ${plus("batches", -latest)}; landed++) {
        const Copy copy = copies[landed % most_copies];
        if (copy.to) *copy.to = copy.bits;
    }
% elif fragment.has_async_copy:
    __asm__ volatile("cp.async.wait_group ${latest};" : : : "memory");
% endif
    barrier(CLK_LOCAL_MEM_FENCE);\
</%def>
