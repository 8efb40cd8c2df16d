## What the search and the feedback must know of a format.
<%page args="format, scale_type"/>
<%namespace name="tables" file="/pack/tables.mako"/>

## The closest code to each lane of `quotient`, as a float. It saturates.
<%def name="code(v, quotient)" filter="trim" buffered="True">
% if format.values:
${tables.nearest(format, "value", v, quotient)}
% elif format.is_integer:
convert_${v}(rounded_code_${v.tag}(${quotient}, ${-format.offset}, ${format.offset - 1}))
% else:
nearest_${v.of(format.element).tag}(${quotient})
% endif
</%def>

<%def name="stored_scale(v, scale)" filter="trim" buffered="True">
% if format.has_exponents:
from_exponent_${v.tag}(to_exponent_${v.tag}(${scale}))
% else:
saturated_${v.of(scale_type).tag}(${scale})
% endif
</%def>
