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

## The closest code to each lane of `quotient`, or for a `result` of floats its value. NaN counts as zero.
<%def name="nearest(format, result, quotient)" filter="trim" buffered="True">
(\
% for step in format.steps:
${quotient} ${">" if step.bound > 0 else "<"} ${f32.literal(step.bound)} \
? ${result.constant(step.value if result.scalar.is_float else step.code)}
: \
% endfor
${result.constant(0 if result.scalar.is_float else format.zero_code)})
</%def>
