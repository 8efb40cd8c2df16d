## The sum so far of a cumsum. For floats, `lost` has what its rounding lost, so the error does not grow with length.

<%def name="add(v, sum, lost, value)">\
% if v.scalar.is_float:
    const ${v} added = ${value} + ${lost}, grown = ${sum} + added;
    ${lost} = rounded_off_${v.tag}(grown, ${sum}, added);
    ${sum} = grown;\
% else:
    ${sum} += ${value};\
% endif
</%def>

<%def name="plus_carry(v, sum, lost, value)">\
${f"{sum} + ({lost} + {value})" if v.scalar.is_float else f"{sum} + {value}"}\
</%def>
