"opdiff failed, which is not a framework's fault: {message}":
  "opdiff 自身出错，与框架无关：{message}"
"A tensor is empty, but its other sizes multiply to more than numpy can index.":
  "有一个张量为空，但其余各维的乘积超出了 numpy 的索引范围。"
"A second run, in fresh workers, gave another result. A kernel may read or damage leftover memory.":
  "在新进程中再次运行得到了不同的结果，kernel 可能读取或破坏了残留内存。"
"The call needs about {needed} GB, and the limit is {limit} GB. Try it scaled down: --scale-down.":
  "该调用约需 {needed} GB 内存，上限为 {limit} GB。可用 --scale-down 缩小规模后再试。"
"The machine ran out of memory while comparing.": "比较过程中内存不足。"
"The operator has no float64 kernel on this machine, so the true values come from its twin only.":
  "该算子在本机没有 float64 kernel，因此真值仅依据其对应实现。"
"The 16-bit CPU kernel of {side} is inexact in {places}, so its float64 results were rounded instead. With that kernel: {text}":
  "{side} 的 16 位 CPU kernel 在 {places} 上不够精确，因此改用其 float64 结果舍入后的值。使用该 kernel 时：{text}"
"The dump equals the float64 results, rounded to its dtype.":
  "dump 与 float64 结果舍入到其 dtype 后的值相同。"
"{places} can't be judged, because the dump lacks the upstream gradient that was passed to backward. Add it as upstream.":
  "dump 中缺少反向计算所用的上游梯度，因此无法判断 {places}。请以 upstream 为名补上该梯度。"
"Only forward was compared. {text}": "只比较了前向。{text}"
"Not recorded, and so not checked: {places}.": "未记录，因此未检查：{places}。"
"{side} has no kernel for this dtype on this machine, so its float64 results were rounded.":
  "{side} 在本机没有该 dtype 的 kernel，因此使用其 float64 结果舍入后的值。"
"No values were given for {names}, so those of seed {seed} were used. If the recorded run had other values, this finding is not valid.":
  "未提供 {names} 的取值，因此使用了种子 {seed} 生成的值。若记录时的取值与之不同，此结论无效。"
"To judge the kernel of a GPU machine, `opdiff dump LINE` writes a script to run there, and `opdiff check dump.npz` reads its results; opdiff.Recorded takes arrays that you already have.":
  "要检查 GPU 机器上的 kernel，可用 `opdiff dump LINE` 生成在该机器上运行的脚本，再用 `opdiff check dump.npz` 读取其结果；已有的数组可交给 opdiff.Recorded。"
"{dump} {side} supports this dtype on this machine: `--subject {side} --audit` compares it with the true values.":
  "{dump}{side} 在本机支持该 dtype：`--subject {side} --audit` 可将其与真值对照。"
"The gradients of {side} are finite differences. Within their error, the subject's values stand for them.":
  "{side} 的梯度由有限差分得到。在其误差范围内，以被测方的值代替。"
"At {count} of the elements, a kink, a jump or a value that isn't finite leaves the gradient open.":
  "有 {count} 个元素因不可导点、跳变或非有限值而无法确定梯度。"
"The gradients agree with finite differences.": "梯度与有限差分一致。"
"No second derivative was compared, since the sides have no first one in common.":
  "两侧没有共同的一阶导数，因此未比较二阶导数。"
"At order 2: {text}": "求二阶导数时：{text}"
"This gradient differs only when it is computed with create_graph=True.":
  "该梯度仅在 create_graph=True 时不一致。"
"Neither side can differentiate the call twice.": "两侧都无法对该调用求二阶导数。"
"{other} differentiates the call twice, and {side} raises {message}":
  "{other} 能对该调用求二阶导数，而 {side} 抛出 {message}"
"{side} gives no second derivative by {name}, and that of {other} is not zero.":
  "{side} 没有给出对 {name} 的二阶导数，而 {other} 的结果不为零。"
"rounding error only": "仅有舍入误差"
"equivalent": "等价"
"within the tolerance": "在容差以内"
"{side} is right": "{side} 正确"
"both are right": "双方都正确"
"neither is right": "双方都不正确"
"undecided who is right": "无法判定哪一方正确"
"{subject} against {reference}, seed {seed}.":
  "{subject} 对比 {reference}，随机种子 {seed}。"
"Measurements": "误差统计"
"Inputs": "输入"
"The twin: this call in torch": "对应的 torch 实现"
"The two functions": "两个函数"
"The errors are over the elements at which both sides are finite.": "误差只统计双方均为有限值的元素。"
"More differences: {places}.": "其他差异：{places}。"
"Note on {where}: {text}": "关于 {where}：{text}"
"Checked: {places}.": "已比较：{places}。"
"given": "指定"
"drawn": "随机生成"
"input": "输入"
"source": "来源"
"Checked, with the bit-identical share: {places}.":
  "已比较（括号内为逐位一致的比例）：{places}。"
"The elements of {where}, by class:": "{where} 的元素按类别计数："
"On {side}, {apis} is a patch in Python, and not a built kernel.":
  "在 {side} 上，{apis} 是 Python 补丁，而不是编译出的 kernel。"
"What is shown for {side} is computed by the twin, which combines several torch operators for this call.":
  "此处 {side} 的结果由对照实现（twin）算出，它为该调用组合了多个 torch 算子。"
"The values are equal, but only after the twin converts torch's result.":
  "数值相等，但前提是对照实现（twin）转换了 torch 的结果。"
"The twin reads a tensor argument as numbers, and passes those to torch.":
  "对照实现（twin）把一个 Tensor 参数读成数值，再传给 torch。"
"torch's {operator} returns {before}.": "torch 的 {operator} 返回 {before}。"
"{text} The twin changes the order of its elements.":
  "{text}对照实现（twin）改变了其元素的顺序。"
"{text} The twin adds {offset} to it.": "{text}对照实现（twin）给它加上 {offset}。"
"{text} The twin converts it to {after}.": "{text}对照实现（twin）将其转换为 {after}。"
"{summary} The twin combines several torch operators for this call.":
  "{summary}对照实现（twin）为该调用组合了多个 torch 算子。"
"equal except for the sign of zero": "仅零的符号不同"
"equal after a conversion": "转换后相等"
"{api} is a torch operator, so both sides must be torch; or write Paddle's call":
  "{api} 是 torch 的算子，因此两侧都必须是 torch；也可以改写成 Paddle 的调用"
"Did you mean {meant}?":
  "是否想写 {meant}？"
"Add one with @opdiff.twin.":
  "可用 @opdiff.twin 添加。"
"the table has no entry for {api}. {hint}":
  "算子表中没有 {api}。{hint}"
"the twin of {api} can't take these arguments: {reason}":
  "{api} 的对应实现不接受这些参数：{reason}"
"sparse tensors are made from dense ones, by a step that has no second derivative":
  "稀疏张量由稠密张量转换而来，而这一步没有二阶导数"
"the sides chose different valid results, so their second derivatives differ":
  "两侧选择了不同但都有效的结果，因此二阶导数不可比较"
"The line can't be read: {reason}": "无法解析该行：{reason}"
"{side} gives the true values, up to rounding.": "在舍入误差范围内，{side} 给出了真值。"
"{text} For {places}, they come from {source}.": "{text}{places} 的真值来自{source}。"
"a run in float32": "以 float32 运行的结果"
"a run in float64": "以 float64 运行的结果"
"an eager run on the CPU with contiguous tensors": "在 CPU 上用连续张量以动态图运行的结果"
"finite differences": "有限差分"
"No true values can be had for {places}: there is no formula, and no wider dtype that computes the same thing.":
  "无法得到 {places} 的真值：既没有公式，也没有计算同一函数的更高精度 dtype。"
"This entry of the dump was not compared: {reason}": "未比较 dump 中的这一项：{reason}"
"The reference is a run in float64 on this machine, rounded.": "参照值是本机以 float64 运行后舍入的结果。"
