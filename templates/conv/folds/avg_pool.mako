<%def name="title()" buffered="True">The mean of each window</%def>
<%def name="identity()" buffered="True">${v.constant(0)}</%def>
<%def name="fetch(count)"></%def>
<%def name="step(result, cell)" buffered="True">${result} += ${cell};</%def>

<%def name="finish(result, r)" filter="trim" buffered="True">
${result} / (${" * ".join(v.scalar.literal(axis.taps) for axis in axes)})
</%def>
