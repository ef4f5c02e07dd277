# Sentences that only results saved by an earlier release hold.
"right": "正确方"
"Some inputs are so small that their squares underflow even float64. With those raised, the sides agree.":
  "部分输入过小，其平方在 float64 下也会下溢。把这些输入调大后，双方结果一致。"
"The inputs are exact, and the outputs have not one digit in common.":
  "输入是精确值，而双方的输出连一位有效数字都不相同。"
"The side {side} is broken here, so nothing was compared: it fails a 2×2 matrix product, forward and backward ({reason}). Check its installation, its driver and any plugins, then run: opdiff doctor {side}":
  "{side} 在本机无法正常工作，因此没有做任何比较：它连 2×2 矩阵乘法的前向和反向都无法完成（{reason}）。请检查其安装、驱动和插件，然后运行：opdiff doctor {side}"
"{logged} Here it ran on the CPU, with other kernels, which doesn't show that it is fixed. On the GPU machine, use sides such as --subject paddle@cuda:gpu --reference torch@cuda:cuda.":
  "{logged}此处是在 CPU 上运行的，所用 kernel 不同，不能说明问题已修复。请在 GPU 机器上使用 GPU 构建，例如 --subject paddle@cuda:gpu --reference torch@cuda:cuda。"
"The operator has no float64 kernel here, so the true values rest on its twin alone.":
  "该算子在本机没有 float64 kernel，因此真值仅依据其对应实现。"
"Both sides are wrong alike. {evidence}": "双方存在相同的错误。{evidence}"
"With other values in the floating inputs, {side} still gives exactly 0 at these positions: an index, a mask or an argument selects them.":
  "更换浮点输入的取值后，{side} 在这些位置上仍恰好为 0：这些位置由索引、掩码或某个参数选定。"
"When the inputs grow by 6%, {side} stays where it is. With the large inputs made moderate, the sides agree: {side} clamps.":
  "输入增大 6% 时，{side} 保持不变；把过大的输入改为适中的值后双方一致：{side} 做了截断。"
"The gradients have the same symmetric part: the sides only share it out differently between the two triangles.":
  "两个梯度的对称部分相同：双方只是在上下三角之间的分配方式不同。"
"The inputs are finite, and right beside them both sides give the same finite gradient: 0/0 or 0·inf arises only at the point itself.":
  "输入是有限值，且在紧邻处双方给出相同的有限梯度：0/0 或 0·inf 只出现在该点本身。"
"Right beside these inputs the sides agree, and the gradient jumps there: a tie or a kink.":
  "在紧邻这些输入处双方一致，而梯度在此跳变：这里是并列值或不可导点。"
"Right beside these inputs the sides agree, but the gradient grows without bound: it has no true value at the point itself.":
  "在紧邻这些输入处双方一致，但梯度趋于无穷：该点本身没有真值。"
"The choice of {side} lies outside the range of the gradients beside the point.":
  "{side} 的取值超出了该点两侧梯度的范围。"
"The choice of {side} is invalid: at every nearby point the gradients add up to the same amount, and its own add up to {ratio} times that.":
  "{side} 的取值不合法：附近各点的梯度之和都相同，而它的梯度之和是该值的 {ratio} 倍。"
"The choice of {side} is valid: it lies between the gradients beside the point.":
  "{side} 的取值合法：它介于该点两侧的梯度之间。"
"The result changes with the number that stands in for the NaN, so it is unknown too, and should be NaN.":
  "结果随替代 NaN 的数值而变化，因此结果同样未知，应为 NaN。"
"The inputs are finite, and with their extreme magnitudes made moderate, the sides agree.":
  "输入是有限值，把其中极端的量级改为适中的值后双方一致。"
"With the inputs moved a little, {nan} still gives NaN and {constant} the same constant.":
  "略微改动输入后，{nan} 仍给出 NaN，{constant} 仍给出同一个常数。"
"The output is NaN there on both sides, so no gradient exists, and a constant hides that.":
  "双方在这些位置的输出都是 NaN，梯度并不存在，而填入常数掩盖了这一点。"
"The results are tiny, and differ by no more than the rounding of a number near 1. On ordinary inputs the sides agree.":
  "结果非常小，差异不超过 1 附近数值的舍入误差。对普通输入，双方一致。"
"With the scalar arguments rounded to float32, the sides agree, and the result of {side} doesn't change at all: it holds them in float32.":
  "把标量参数舍入到 float32 后双方一致，且 {side} 的结果完全不变：它用 float32 保存这些参数。"
"The results are float64, but agree only as far as float32 would: to {error} of their size.":
  "结果为 float64，但只达到 float32 的一致程度：相对误差为 {error}。"
"The integers are too large for {dtype}, differ only in the digits that it drops, and one side's is exactly a value of {dtype}.":
  "这些整数超出了 {dtype} 的精度，差异只在被它舍去的数位上，且一方的结果恰好是 {dtype} 可表示的值。"
"{side} accepts the call once no tensor is empty, and the result of {other} is what the definition gives.":
  "没有空 Tensor 时 {side} 接受该调用，且 {other} 的结果符合定义。"
"In {count} of the small elements the sides have few digits in common, but differ by at most {gap}: less than the rounding of the largest.":
  "在 {count} 个较小的元素上，双方相同的有效数字很少，但差异至多为 {gap}，小于最大元素的舍入误差。"
"Both sides lose digits in {count} of the elements, and alike: up to {a} and {b} times what rounding explains.":
  "双方在 {count} 个元素上有程度相近的精度损失：最多分别为舍入误差的 {a} 倍和 {b} 倍。"
"Neither side computes this gradient; asked for it, {side} raises {message}":
  "双方都不计算该梯度；要求计算时，{side} 抛出 {message}"
"Finite differences are zero too: the output doesn't move with this input.":
  "有限差分同样为零：输出不随该输入变化。"
"The values are random or left unset. Shapes and dtypes agree.":
  "数值是随机的或未初始化的；形状和 dtype 一致。"
"These elements miss the standard that was asked for, but differ by rounding only.":
  "这些元素未达到所要求的标准，但仅有舍入误差。"
"The difference survives a tiny nudge, and vanishes once the inputs near 0 or 1 are moved well away: a side has an epsilon or a threshold there.":
  "轻微扰动输入后差异仍在，而把接近 0 或 1 的输入移远后差异消失：某一方在那里使用了 epsilon 或阈值。"
"The relative difference grows as the inputs are scaled down, and fades in step as they are scaled up: a side adds a constant.":
  "缩小输入时相对差异增大，放大输入时按比例减小：某一方加上了一个常数。"
"With all inputs multiplied by {factor} the sides agree, and the result of {side} merely scales: the other side has a fixed threshold.":
  "所有输入乘以 {factor} 后双方一致，而 {side} 的结果只是按比例缩放：另一方有固定的阈值。"
"When new memory is filled with other bytes, {side} gives other values: it reads or returns memory that it never set.":
  "用其他字节填充新分配的内存后，{side} 给出不同的值：它读取或返回了未初始化的内存。"
"With the same values in contiguous tensors, {side} gives what the other side gives for both layouts.":
  "把同样的值放入连续的 Tensor 后，{side} 的结果与另一方在两种布局下的结果相同。"
"In float64 both sides give the same value, and the size of the inputs decides: an intermediate leaves the range of {dtype}.":
  "在 float64 下双方给出相同的值，且差异取决于输入的大小：某个中间量超出了 {dtype} 的范围。"
"Just one side is NaN here, and the true values depend on a NaN input.":
  "这里只有一方是 NaN，而真值依赖于一个 NaN 输入。"
"One side isn't finite here, and the true values depend on an infinite input.":
  "这里有一方不是有限值，而真值依赖于一个无穷大的输入。"
"In float64 the result is NaN too, and {constant} has one constant there.":
  "在 float64 下结果同样是 NaN，而 {constant} 在那里给出同一个常数。"
"In float64 the sides agree, and the result jumps within one rounding of these inputs: rounding tips a comparison.":
  "在 float64 下双方一致，而结果在这些输入的一次舍入范围内发生跳变：舍入改变了某次比较的结果。"
"On the same inputs both sides agree in float32, and so does {other} in float64. Only the float64 kernel of {side} is off.":
  "输入相同时，双方在 float32 下一致，{other} 在 float64 下也与之一致。只有 {side} 的 float64 kernel 有误。"
"In float64 the sides agree, but this is no rounding: {how}. Only the kernel for {dtype} is off.":
  "在 float64 下双方一致，但这不是舍入：{how}。只有 {dtype} 的 kernel 有误。"
"In float64 the sides agree, but for an error that is smaller by just the ratio of the precisions: digits are lost in {dtype}.":
  "在 float64 下双方一致，残余误差恰好按两种精度之比缩小：{dtype} 下丢失了有效数字。"
"The error changes sign from one input to the next, as only rounding does.":
  "误差的符号随输入来回变化，只有舍入才会如此。"
"Moderate inputs cure it, and float64 fails alike once the inputs grow by the ratio of the precisions.":
  "输入适中时差异消失，而输入按两种精度之比放大后，float64 也出现同样的错误。"
"As the inputs are made moderate the error fades, and changes sign from one input to the next: it is rounding.":
  "输入趋于适中时误差逐渐消失，且符号随输入来回变化：这是舍入。"
"With the scalar arguments cast to {dtype}, the sides agree, and the result of {side} doesn't change: it casts them before use.":
  "把标量参数转换为 {dtype} 后双方一致，且 {side} 的结果不变：它在使用前做了类型转换。"
"{side} doesn't give what it documents. {convention}":
  "{side} 的结果与其文档不符。{convention}"
"nudged inputs": "扰动输入"
"On the same inputs, {side} gives other values each time: they are random, or read from outside its tensors.":
  "在相同的输入上，{side} 每次给出不同的值：它们是随机的，或读自 Tensor 之外的内存。"
"The call is singular at these inputs: the least change of them changes both results wholly, and a little further off the sides agree.":
  "该调用在这些输入处是奇异的：输入的极小变化就会使两侧的结果完全改变，而再稍远一些两侧就一致。"
"Rounding doesn't account for an error of this size or shape.": "舍入无法解释这种大小或形态的误差。"
"A side has no float64 kernel for this call, so rounding and formulas can't be told apart.":
  "某一方没有该调用的 float64 kernel，因此无法区分舍入与公式的差异。"
"With {change}, the gap at {element} goes from {before} to {after} times what rounding explains.":
  "{change}后，{element} 处的差距从舍入所能解释的 {before} 倍变为 {after} 倍。"
"The result of {other} changes with what the memory held before: it is garbage.":
  "{other} 的结果随内存原有的内容而变化：它是无效值。"
"That is an internal error and no refusal, and the result of {other} is what the definition gives.":
  "这是内部错误而非有意拒绝，且 {other} 的结果与定义相符。"
"The squares of some inputs underflow {dtype}. With the inputs scaled up just enough, the sides agree.":
  "某些输入的平方在 {dtype} 中下溢。把输入放大到恰好不下溢后，双方一致。"
"The error is of a size that adding up {terms} terms in {dtype} can reach.":
  "误差的大小与用 {dtype} 累加 {terms} 项相符。"
"the error is steady from one input to the next, and ordinary inputs show it too":
  "误差不随输入的微小变化而改变，在普通输入上也会出现"
"the error lies at these very values, and the least change of them cures it":
  "误差恰好出现在这些取值上，稍作改变即消失"
"With most terms set to 0 the sides agree, and the error is one that adding up {terms} terms in {dtype} can reach.":
  "把大部分项置为 0 后双方一致，且误差与用 {dtype} 累加 {terms} 项相符。"
"{side} was recorded, so a stand-in made its runs in float64, and these experiments were impossible: a repeat on other memory; contiguous, rescaled, nudged or thinned inputs; numbers for NaN and inf; rounded scalars.":
  "{side} 是已记录的结果，其 float64 计算由本机代为完成，且无法进行以下实验：换用其他内存重跑；使用连续的、缩放的、扰动的或稀疏化的输入；用普通数代替 NaN 和 inf；舍入标量。"
"The results are tiny, and differ by no more than the rounding of a number near 1. In float64 the error is another, of the same size: a constant is held in float32.":
  "结果很小，其差异不超过 1 附近一个数的舍入误差。在 float64 下误差不同但量级相当：某个常数以 float32 保存。"
"a steady error leaves no digit, though no input or result is extreme and float64 loses none":
  "输入和结果都不极端，float64 也不丢失有效数字，而稳定的误差却使结果没有一位正确"
"With the integer inputs rounded to values that {dtype} can hold, only the result of {side} doesn't change: it rounds them before use.":
  "把整数输入舍入到 {dtype} 能表示的值后，只有 {side} 的结果不变：它在使用前就做了舍入。"
"Products of the inputs don't fit {dtype}. With inputs whose products do, the sides agree: an intermediate wraps around.":
  "输入的乘积超出 {dtype} 的范围。换成乘积不超出的输入后双方一致：某个中间结果发生了回绕。"
"The definition gives no number there either.": "按定义，该处同样没有数值。"
"{side} was recorded, so the experiments ran on a stand-in, which gives the same values here in float64.":
  "{side} 是记录下来的结果，因此实验在替身上进行；替身在 float64 下于此处给出相同的值。"
"{name} is {here} in the call of {operator} at {line}.":
  "{line} 处调用 {operator} 时，{name} 为 {here}。"
"{where} is apart by {gap} of its size.": "{where} 的相对偏差为 {gap}。"
"The gap is as wide in float64, so it is not rounding.":
  "在 float64 下差距同样大，所以不是舍入造成的。"
"With {fix} on Paddle's side, most of that is gone.":
  "在 Paddle 一侧改用 {fix} 后，差异大部分消失。"
"The masks have other values, and with torch's on both sides the layer agrees.":
  "两侧的掩码取值不同；两侧都用 torch 的掩码时，该层一致。"
"Without masks the layer agrees. In a mask of booleans, Paddle attends where it is True, and torch where it is False.":
  "去掉掩码后该层一致。对于布尔掩码，Paddle 关注取值为 True 的位置，torch 关注取值为 False 的位置。"
"With {fix} on Paddle's side, that is gone.": "在 Paddle 一侧改用 {fix} 后，差异消失。"
"The layer was then checked with torch's values on both sides.":
  "随后两侧都使用 torch 的值检查了该层。"
"{name} does not hold the values of torch's {other}.":
  "{name} 的值与 torch 的 {other} 不同。"
"{name} and {other} are one tensor in {side} only, so training will part the models.":
  "{name} 与 {other} 只在 {side} 中是同一个张量，因此训练会使两个模型分离。"
"It is frozen on one side: stop_gradient is {here} here, and requires_grad is {there} there.":
  "它在一侧被冻结：此处 stop_gradient 为 {here}，对方 requires_grad 为 {there}。"
"Some of its weights are unpaired, and were not copied. Pair their layers with pairs=, or load your own conversion and use weights=\"keep\".":
  "它的部分权重没有配对，因而未被复制。请用 pairs= 为这些层配对，或加载自己转换的权重并使用 weights=\"keep\"。"
"The layer is a {here} here and a {there} there.":
  "该层在此处是 {here}，在对方是 {there}。"
"The models divide {layer} into layers differently, so it was compared whole.":
  "两个模型对 {layer} 的分层方式不同，因此将它作为整体比较。"
"These weights have no counterpart, so each side used its own: {names}.":
  "以下权重没有对应项，两侧各用自己的值：{names}。"
"It is the framework's doing: with torch's results for this call, the layer's difference is gone.":
  "这是框架造成的：把这次调用的结果换成 torch 的结果后，该层的差异消失。"
"The update of {name} is apart by {gap} of its size.": "{name} 的更新量的相对偏差为 {gap}。"
"{name} is {here} here and {there} there.":
  "{name} 在此处为 {here}，在对方为 {there}。"
"{here} and {there} take other steps, and no setting accounts for it.":
  "{here} 与 {there} 的更新不同，且没有哪项设置能解释。"
"The {side} optimizer lacks {names}.": "{side} 的优化器缺少 {names}。"
"The updates agree in float64, but not in {dtype}.":
  "更新在 float64 下一致，在 {dtype} 下不一致。"
"The model returns {here} tensors here and {there} there.":
  "模型在此处返回 {here} 个张量，在对方返回 {there} 个。"
"These weights of the {side} model are unpaired.": "{side} 模型的这些权重没有配对。"
"The {side} model never calls them on these inputs.": "对这些输入，{side} 模型从未调用它们。"
"These buffers had other values, and got torch's like the weights: {names}.":
  "以下缓冲区原本取值不同，已和权重一样换成 torch 的值：{names}。"
"Its weights have a layout of their own. Its outputs agree, but gradients can't be lined up.":
  "它的权重有自己的布局。输出一致，但梯度无法对齐。"
"Unpaired layers of the {side} model, which count as their container's own code: {names}.":
  "{side} 模型中没有配对的层，按其容器自身的代码比较：{names}。"
"Layers whose calls don't line up, and which count as their container's own code: {names}.":
  "调用无法对齐的层，按其容器自身的代码比较：{names}。"
"The models' outputs don't line up, or the loss is not a tensor.":
  "两个模型的输出无法对齐，或损失不是张量。"
"So were {steps} steps of the optimizers.": "还比较了优化器的 {steps} 步更新。"
"Paddle's momentum is the share of the old statistics that is kept, and torch's the share of the new.":
  "Paddle 的 momentum 是旧统计量保留的比例，torch 的则是新统计量所占的比例。"
"{name} is {here} here, and {other} is {there} there.":
  "此处 {name} 为 {here}，对方 {other} 为 {there}。"
"{name} is {here} here, which torch has no setting for.":
  "此处 {name} 为 {here}，torch 没有对应的设置。"
"{name} has the shape {here} here and {there} there.":
  "{name} 的形状在此处为 {here}，在对方为 {there}。"
"The weights are {here} here and {there} there.":
  "权重在 Paddle 一侧是 {here}，在 torch 一侧是 {there}。"
"In {layer}, torch computes in {dtype}, and the sides agree that far.":
  "在 {layer} 中，torch 以 {dtype} 计算，两侧在该精度内一致。"
"Its code takes {name} as the transpose of torch's.":
  "它的代码把 {name} 当作 torch 权重的转置来使用。"
"With that transposed, the outputs agree. That is right only if your conversion transposes it, which weights=\"keep\" checks.":
  "将其转置后输出一致。只有当你的权重转换也做了转置时这才正确，可用 weights=\"keep\" 检查。"
"The number of elements that dropout drops together is {here} here and {there} there.":
  "Dropout 每次一起丢弃的元素数，Paddle 一侧是 {here}，torch 一侧是 {there}。"
"So was one step of the optimizers.": "还比较了优化器的一步更新。"
"{side} has no kernel for this dtype here, so its float64 results were rounded.":
  "{side} 在本机没有该 dtype 的 kernel，因此使用其 float64 结果舍入后的值。"
"No values were given for {names}, so those of seed {seed} were used. If the recorded run had others, this finding is void.":
  "未提供 {names} 的取值，因此使用了种子 {seed} 生成的值。若记录时的取值与之不同，此结论无效。"
"{dump} {side} has this dtype here: `--subject {side} --audit` holds it against the true values.":
  "{dump}{side} 在本机支持该 dtype：`--subject {side} --audit` 可将其与真值对照。"
"The 16-bit CPU kernel of {side} is inexact in {places}, so its float64 results were rounded instead.":
  "{side} 的 16 位 CPU kernel 在 {places} 上不够精确，因此改用其 float64 结果舍入后的值。"
"The difference survives float64 and a tiny nudge, but vanishes once the inputs near 0 or 1 are moved well away: a side keeps them off with an epsilon.":
  "改用 float64 或微扰输入后差异仍在，但把靠近 0 或 1 的输入移远后差异消失：有一方用 epsilon 避开了这些点。"
"The relative difference grows as the inputs are scaled down, and fades as they are scaled up, in float64 too: a side adds a constant.":
  "输入缩小时相对差异增大，放大时减小，float64 下也是如此：有一方加上了一个常数。"
"With the same values in contiguous tensors, the sides agree: the layout decides.":
  "把同样的值放入连续张量后双方一致：差异由内存布局决定。"
"The gradient of {side} is not the derivative of the output.": "{side} 的梯度不是输出的导数。"
"The results are exact, and differ.": "结果是精确值，且彼此不同。"
"On the same inputs, {side} gives other values each time: they are unset memory, or random.":
  "输入相同时，{side} 每次给出的值都不同：它们来自未初始化的内存，或是随机的。"
"With the inputs in float64 the sides agree: rounding tips a comparison or a conversion.":
  "输入改为 float64 后双方一致：舍入改变了某次比较或类型转换的结果。"
"The outputs differ in float64 too, so it isn't rounding.":
  "输出在 float64 下同样不同，因此不是舍入误差。"
"The outputs are float64, and differ by far more than its rounding.":
  "输出为 float64，而差异远大于其舍入误差。"
"The inputs are finite, and in float64 both sides give the same finite value: an intermediate leaves the range of {dtype}.":
  "输入是有限值，且在 float64 下双方给出相同的有限值：某个中间结果超出了 {dtype} 的范围。"
"In float64 the sides agree, so they compute the same function, and digits are lost in {dtype}.":
  "在 float64 下双方一致，说明计算的是同一个函数，精度是在 {dtype} 下丢失的。"
"No experiment settled the cause.": "各项实验都未能确定原因。"
"a finite difference in float64": "float64 有限差分"
"More elements differ than were examined, so the count is a lower bound.":
  "不一致的元素多于已检查的数量，因此该计数只是下限。"
"from {first}": "自 {first} 起"
"on {first} to {last}": "在 {first} 至 {last} 上"
