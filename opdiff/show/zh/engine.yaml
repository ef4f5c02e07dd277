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
"The values are random, so single elements can't be compared.": "结果是随机的，因此不能逐元素比较。"
"The values are random. Shapes and dtypes agree.": "结果是随机的。形状和 dtype 一致。"
"{text} In {count} draws, no difference in distribution shows.": "{text}在 {count} 次采样中未发现分布差异。"
"{text} Under a fixed seed, each side agrees with finite differences of its own forward in {places}.":
  "{text}固定随机种子后，双方的 {places} 都与各自前向的有限差分一致。"
"the definition": "定义"
"The sides draw from different distributions. {text}": "双方采样的分布不同。{text}"
"The outputs have one distribution, and their gradients don't. {text}": "输出的分布相同，但梯度的分布不同。{text}"
"Under a fixed seed, the gradient of {side} is not the derivative of its own forward. That of {other} is.":
  "固定随机种子后，{side} 的梯度不是其自身前向的导数，而 {other} 的梯度是。"
"In float64, at flat position {position}, {side} gives {value}, and finite differences give {slope}.":
  "在 float64 下，展平后的位置 {position} 处，{side} 给出 {value}，有限差分给出 {slope}。"
"Values that are NaN or inf: {share} for {side}, and {other_share} for {other}.":
  "NaN 或 inf 的占比：{side} 为 {share}，{other} 为 {other_share}。"
"Values that are whole numbers: {share} for {side}, and {other_share} for {other}.":
  "整数值的占比：{side} 为 {share}，{other} 为 {other_share}。"
"Each element alone is distributed alike for {side} and {other}, but neighbours depend on each other differently.":
  "{side} 与 {other} 的单个元素分布相同，但相邻元素之间的相关性不同。"
"Over {count} draws, in a sample of {elements} of the elements, the mean and standard deviation are {first} for {side}, and {second} for {other}.":
  "在 {count} 次采样中，所抽取的 {elements} 个元素的均值和标准差：{side} 为 {first}，{other} 为 {second}。"
