## Loads and stores of global memory. Pointers need only their element's alignment.
## Types narrower than float are stored as bits, and are floats in registers.
## Where the device `needs_alignment` for a wide move, each move tests its address, so one program serves any offset.
<%page args="needs_alignment, is_mesa_gpu"/>

## On x86, PoCL's own vload and vstore move wide vectors in pieces and narrow lanes one by one, and its vload_half
## and vstore_half crash without a whole vector's alignment. These two are macros, to serve every address space.
<%def name="vload(v)">
#if defined(__x86_64__)
#define vload_${v.tag}(p) \
({ __typeof__(vload${v.width}(0, p)) moved; __builtin_memcpy(&moved, p, sizeof moved); moved; })
#else
#define vload_${v.tag}(p) vload${v.width}(0, p)
#endif
</%def>

<%def name="vstore(v)">
#if defined(__x86_64__)
#define vstore_${v.tag}(value, p) \
({ __typeof__(vload${v.width}(0, p)) moving = value; __builtin_memcpy(p, &moving, sizeof moving); })
#else
#define vstore_${v.tag}(value, p) vstore${v.width}(value, 0, p)
#endif
</%def>

<%def name="load(v)">
INLINE ${v} load_${v.tag}(global const ${v.scalar.stored} *p) {
% if needs_alignment and v.nbytes >= 4 and v.width > 1:
    ${_load_anywhere(v)}\
% elif is_mesa_gpu and v.scalar.size == 4 and v.width > 1:
    typedef ${v} __attribute__((aligned(4))) Unaligned;  // Mesa's vload moves one element at a time
    return *(global const Unaligned *)p;
% elif v.scalar.tag == "f16":
#if defined(__x86_64__)
    return from_bits_${v.tag}(${v.vload("p")});
#else
    return vload_half${v.suffix}(0, (global const half *)p);
#endif
% else:
    return ${_from_bits(v, v.vload("p"))};
% endif
}
</%def>

## For memory that the library laid out, where `p` is a multiple of the vector's size.
<%def name="load_aligned(v)">
INLINE ${v} load_aligned_${v.tag}(global const ${v.scalar.stored} *p) {
    return \
% if needs_alignment and 4 <= v.nbytes <= 16:
${_from_bits(v, f"as_{v.scalar.stored}{v.suffix}(*(global const {_words(v)} *)p)")};
% else:
${v.load("p")};
% endif
}
</%def>

<%def name="store(v)">
INLINE void store_${v.tag}(${v} value, global ${v.scalar.stored} *p) {
% if needs_alignment and v.nbytes > 16:
    store_${v.half.tag}(value.lo, p);
    store_${v.half.tag}(value.hi, p + ${v.half.width});
% elif needs_alignment and v.nbytes >= 4 and v.width > 1:
    const ${v.scalar.stored}${v.suffix} bits = ${_bits(v)};
    if ((size_t)p % ${v.nbytes} == 0) {
        *(global ${_words(v)} *)p = as_${_words(v)}(bits);
    } else {
        ${", ".join(f"p[{lane}] = {v.lane('bits', lane)}" for lane in range(v.width))};
    }
% elif v.scalar.tag == "f16":
#if defined(__x86_64__)
    ${v.vstore(_bits(v), "p")};
#else
    vstore_half${v.suffix}_rte(value, 0, (global half *)p);
#endif
% else:
    ${v.vstore(_bits(v), "p")};
% endif
}
</%def>

<%def name="from_bits(v)">
INLINE ${v} from_bits_${v.tag}(${v.scalar.stored}${v.suffix} bits) {
% if v.scalar.tag == "f16" and v.width >= 4 and not is_mesa_gpu:
    ${v} value = vload_half${v.width}(0, (const half *)&bits);
#if defined(${"__AVX512F__" if v.width == 16 else "__AVX2__"})
    __asm__("" : "+v"(value));  // else LLVM compares the halves themselves, lane by lane
#endif
    return value;
% else:
    return decode_${v.tag}(convert_${v.unsigned}(bits));
% endif
}
</%def>

<%def name="_from_bits(v, bits)" filter="trim" buffered="True">
% if v.scalar.kind == "b":
## Any byte but zero is true, as in a view of other data.
min((${v})(${bits}), (${v})1)
% else:
${bits if v.scalar.stored == v.scalar.c else f"from_bits_{v.tag}({bits})"}
% endif
</%def>

## If the second branch only gathered 16-bit lanes, LLVM would merge both into one load, with the lesser alignment.
<%def name="_load_anywhere(v)">\
% if v.nbytes > 16:
    return ${v.join([v.half.load("p"), v.half.load(f"p + {v.half.width}")])};
% else:
    ${_words(v)} words;
    if ((size_t)p % ${v.nbytes} == 0) {
        words = *(global const ${_words(v)} *)p;
    } else {
    % if v.scalar.size == 2:
        words = (${_words(v)})(${", ".join(f"(uint)p[{n + 1}] << 16 | (ushort)p[{n}]" for n in range(0, v.width, 2))});
    % elif v.scalar.size == 4:
        // Were the last not volatile, LLVM would merge both branches into this one.
        words = (${_words(v)})(${", ".join(f"as_uint(p[{n}])" for n in range(v.width - 1))}, \
((volatile global const uint *)p)[${v.width - 1}]);
    % else:
        words = as_${_words(v)}((${v.scalar.stored}${v.suffix})(${", ".join(f"p[{n}]" for n in range(v.width))}));
    % endif
    }
    return ${_from_bits(v, f"as_{v.scalar.stored}{v.suffix}(words)")};
% endif
</%def>

<%def name="_words(v)" buffered="True">${u32.vector(v.nbytes // 4)}</%def>

<%def name="_bits(v)" filter="trim" buffered="True">
${"value" if v.scalar.stored == v.scalar.c else f"convert_{v.scalar.stored}{v.suffix}(encode_{v.tag}(value))"}
</%def>

<%def name="gather(v)">
// Reads up to `count` elements that lie `stride` apart. The other lanes are zero.
INLINE ${v} gather_${v.tag}(global const ${v.scalar.stored} *p, long stride, long count) {
% if v.width == 1:
    return count > 0 ? load_${v.tag}(p) : 0;
% else:
    ${v.scalar.stored}${v.suffix} lanes = 0;
    % for lane in range(v.width):
    if (count > ${lane}) ${v.lane("lanes", lane)} = p[${times("stride", lane)}];
    % endfor
    return ${_from_bits(v, "lanes")};
% endif
}
</%def>

<%def name="scatter(v)">
// Writes up to `count` elements that lie `stride` apart.
INLINE void scatter_${v.tag}(${v} value, global ${v.scalar.stored} *p, long stride, long count) {
    ${_declare_lanes(v)}\
% for lane in range(v.width):
    if (count > ${lane}) p[${times("stride", lane)}] = ${v.lane("lanes", lane)};
% endfor
}
</%def>

<%def name="scatter_runs(v)">
// Writes up to `count` elements along runs of `size` that start `apart`. The first stands at `place` in its run.
INLINE void scatter_runs_${v.tag}(
    ${v} value, global ${v.scalar.stored} *p, long place, long size, long stride, long apart, long count
) {
    if (count >= ${v.width} && place + ${v.width} <= size) {
        if (stride == 1) store_${v.tag}(value, p);
        else scatter_${v.tag}(value, p, stride, ${v.width});
        return;
    }
    ${_declare_lanes(v)}\
% for lane in range(v.width):
    % if lane:
    p += ++place < size ? stride : apart - (size - 1) * stride;
    place = place < size ? place : 0;
    % endif
    if (count > ${lane}) *p = ${v.lane("lanes", lane)};
% endfor
}
</%def>

<%def name="_declare_lanes(v)">\
% if v.scalar.stored != v.scalar.c:
    const ${v.unsigned} lanes = encode_${v.tag}(value);
% else:
    const ${v} lanes = value;
% endif
</%def>

<%def name="read(v)">
// Reads up to `count` adjacent elements. The other lanes are zero.
INLINE ${v} read_${v.tag}(global const ${v.scalar.stored} *p, long count) {
    if (count >= ${v.width}) return load_${v.tag}(p);
% if v.nbytes in (16, 32, 64):
#if defined(__AVX512BW__) && defined(__AVX512VL__)
    ${_bytes(v)}
    const bytes zeros = __builtin_astype((${v.scalar.stored}${v.suffix})0, bytes);
    const bytes lanes = __builtin_ia32_loaddquqi${8 * v.nbytes}_mask((const bytes *)(size_t)p, zeros, wanted);
    return ${_from_bits(v, f"as_{v.scalar.stored}{v.suffix}(lanes)")};
    % if v.scalar.size == 4 and v.width == 8:
#elif defined(__AVX2__)
    const ${v.mask} wanted = ${v.mask.lane_numbers} < (int)max(count, 0L);
    return as_${v}(__builtin_ia32_maskloadd256((const void *)(size_t)p, wanted));
    % endif
#endif
% endif
    return gather_${v.tag}(p, 1, count);
}
</%def>

<%def name="write(v)">
// Writes up to `count` adjacent elements.
INLINE void write_${v.tag}(${v} value, global ${v.scalar.stored} *p, long count) {
    if (count >= ${v.width}) {
        store_${v.tag}(value, p);
        return;
    }
% if v.nbytes in (16, 32, 64):
#if defined(__AVX512BW__) && defined(__AVX512VL__)
    ${_bytes(v)}
    __builtin_ia32_storedquqi${8 * v.nbytes}_mask((bytes *)(size_t)p, __builtin_astype(${_bits(v)}, bytes), wanted);
    return;
#endif
% endif
% if v.width > 1:
    if (count >= ${v.half.width}) {
        store_${v.half.tag}(value.lo, p);
        value.lo = value.hi, p += ${v.half.width}, count -= ${v.half.width};
    }
    write_${v.half.tag}(value.lo, p, count);
% endif
}
</%def>

## AVX-512 moves only the bytes that a mask picks, and the others cannot fault.
<%def name="_bytes(v)">\
    typedef char bytes __attribute__((vector_size(${v.nbytes})));
    const ulong wanted = (1UL << ${times("max(count, 0L)", v.scalar.size)}) - 1;\
</%def>
