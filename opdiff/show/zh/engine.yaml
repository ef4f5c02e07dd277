"A second run, in fresh workers, gave another result. A kernel may read or damage leftover memory.":
  "在新进程中再次运行得到了不同的结果，kernel 可能读取或破坏了残留内存。"
"The call needs about {needed} GB, and the limit is {limit} GB. Try it scaled down: --scale-down.":
  "该调用约需 {needed} GB 内存，上限为 {limit} GB。可用 --scale-down 缩小规模后再试。"
"There is no twin for this call: {message}": "该调用没有对应的 torch 实现：{message}"
"The machine ran out of memory while comparing.": "比较过程中内存不足。"
"The operator has no float64 kernel here, so the true values rest on its twin alone.":
  "该算子在本机没有 float64 kernel，因此真值仅依据其对应实现。"
