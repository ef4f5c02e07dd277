"A second run, in fresh workers, gave another result. A kernel may read or damage leftover memory.":
  "在新进程中再次运行得到了不同的结果，kernel 可能读取或破坏了残留内存。"
"The call needs about {needed} GB, and the limit is {limit} GB. Try it scaled down: --scale-down.":
  "该调用约需 {needed} GB 内存，上限为 {limit} GB。可用 --scale-down 缩小规模后再试。"
"There is no twin for this call: {message}": "该调用没有对应的 torch 实现：{message}"
"The machine ran out of memory while comparing.": "比较过程中内存不足。"
"The operator has no float64 kernel here, so the true values rest on its twin alone.":
  "该算子在本机没有 float64 kernel，因此真值仅依据其对应实现。"
"The 16-bit CPU kernel of {side} is inexact in {places}, so its float64 results were rounded instead. With that kernel: {text}":
  "{side} 的 16 位 CPU kernel 在 {places} 上不够精确，因此改用其 float64 结果舍入后的值。使用该 kernel 时：{text}"
"The dump equals the float64 results, rounded to its dtype.": "dump 与 float64 结果舍入到其 dtype 后的值相同。"
"{places} can't be judged, because the dump lacks the upstream gradient that backward was fed. Add it as upstream.":
  "dump 中缺少反向计算所用的上游梯度，因此无法判断 {places}。请以 upstream 为名补上该梯度。"
"Only forward was compared. {text}": "只比较了前向。{text}"
