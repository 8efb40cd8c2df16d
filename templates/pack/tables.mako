## Decoding and rounding for a `format` whose codes index a table of values.

## Declares `code_values`, which `floats` reads.
<%def name="declare(values)">const float code_values[] = {${", ".join(map(f32.literal, values))}};</%def>

## The values of the codes in the low four bits of each lane.
<%def name="floats(width, codes)" buffered="True">look_up_f32x${width}(code_values, ${codes})</%def>

## Whole values plus the format's offset, in place of the code in each byte.
<%def name="operands(format, width, codes)" filter="trim" buffered="True">
look_up_bytes_u32x${width}(\
as_uint4((uchar16)(${", ".join(str(value + format.offset) for value in format.values)})), ${codes})
</%def>

## The closest "code" or "value" to each lane of `quotient`, as floats `v`. NaN counts as zero.
## Codes are floats too, as Oclgrind miscomputes what LLVM makes of a choice between neighbouring integers.
<%def name="nearest(format, what, v, quotient)" filter="trim" buffered="True">
(\
% for step in format.steps:
${quotient} ${">" if step.bound > 0 else "<"} ${f32.literal(step.bound)} ? ${v.constant(getattr(step, what))}
: \
% endfor
${v.constant(format.zero_code if what == "code" else 0)})
</%def>
