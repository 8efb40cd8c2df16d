<%def name="title()" buffered="True">The largest cell of each window</%def>
<%def name="identity()" buffered="True">${v.constant(-float("inf"))}</%def>
<%def name="fetch(count)"></%def>
<%def name="step(result, cell)" buffered="True">${result} = maximum_${v.tag}(${cell}, ${result});</%def>
<%def name="finish(result, r)" buffered="True">${result}</%def>
