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
"{name} is the transpose of what it should be.": "{name} 是正确值的转置。"
"The layer was then checked with torch's values on both sides.":
  "随后两侧都使用 torch 的值检查了该层。"
"Only {side} has and trains {names}.": "只有 {side} 拥有并训练 {names}。"
"{name} holds the values that belong in {other}.":
  "{name} 保存的是本应属于 {other} 的值。"
"{name} does not hold the values of torch's {other}.":
  "{name} 的值与 torch 的 {other} 不同。"
"These differ too: {names}.": "以下权重也不同：{names}。"
"{name} and {other} are one tensor in {side} only, so training will part the models.":
  "{name} 与 {other} 只在 {side} 中是同一个张量，因此训练会使两个模型分离。"
"the loss": "损失函数"
"the model's own code": "模型自身的代码"
"{names} and {count} more": "{names} 等，另有 {count} 个"
"{count} not compared": "{count} 项未比较"
"{what}: {reason}": "{what}：{reason}"
"The same holds in {places}.": "{places} 中也是如此。"
"Called at {line}.": "调用位置：{line}。"
"More findings are in {places}.": "{places} 中还有更多问题。"
"Not compared": "未比较"
"It is frozen on one side: stop_gradient is {here} here, and requires_grad is {there} there.":
  "它在一侧被冻结：此处 stop_gradient 为 {here}，对方 requires_grad 为 {there}。"
"A side draws random numbers there, other than by dropout.":
  "有一侧在该处使用了 dropout 以外的随机数。"
"Some of its weights are unpaired, and were not copied. Pair their layers with pairs=, or load your own conversion and use weights=\"keep\".":
  "它的部分权重没有配对，因而未被复制。请用 pairs= 为这些层配对，或加载自己转换的权重并使用 weights=\"keep\"。"
"The masks that it makes or passes on give {layer} other results.":
  "它生成或传递的掩码使 {layer} 得到不同的结果。"
"Also, {text}": "此外，{text}"
"The layer is a {here} here and a {there} there.":
  "该层在此处是 {here}，在对方是 {there}。"
"In {layer}, {text} On these inputs that has no effect.":
  "在 {layer} 中，{text}对这些输入没有影响。"
"The models divide {layer} into layers differently, so it was compared whole.":
  "两个模型对 {layer} 的分层方式不同，因此将它作为整体比较。"
"These weights have no counterpart, so each side used its own: {names}.":
  "以下权重没有对应项，两侧各用自己的值：{names}。"
"{where} is what its own code passes to {layer}.":
  "{where} 是它自身的代码传给 {layer} 的值。"
"{where} is what its own code passes back to {layer}.":
  "{where} 是它自身的代码回传给 {layer} 的梯度。"
"No operator that it calls accounts for that, so compare the two layers' code.":
  "它调用的算子都不能解释这一差异，请对比两层的代码。"
"the model": "模型"
"It is the framework's doing: with torch's results for this call, the layer's difference is gone.":
  "这是框架造成的：把这次调用的结果换成 torch 的结果后，该层的差异消失。"
"Each framework documents its own place for epsilon: Paddle divides by sqrt(mean_square + epsilon), and torch by sqrt(mean_square) + eps.":
  "两个框架各自在文档中规定了 epsilon 的位置：Paddle 除以 sqrt(mean_square + epsilon)，torch 除以 sqrt(mean_square) + eps。"
"The update of {name} is apart by {gap} of its size.": "{name} 的更新量的相对偏差为 {gap}。"
"{name} is {here} here and {there} there.":
  "{name} 在此处为 {here}，在对方为 {there}。"
"With the same {name} on both sides, that difference is gone.":
  "两侧使用相同的 {name} 后，该差异消失。"
"{here} and {there} take other steps, and no setting accounts for it.":
  "{here} 与 {there} 的更新不同，且没有哪项设置能解释。"
"With epsilon at {tiny} on both sides, the updates agree.":
  "两侧的 epsilon 都取 {tiny} 时，更新一致。"
"The frameworks use the same epsilon in different ways.":
  "两个框架以不同的方式使用同一个 epsilon。"
"{a} {b}": "{a}{b}"
"The {side} optimizer lacks {names}.": "{side} 的优化器缺少 {names}。"
"The updates agree in float64, but not in {dtype}.":
  "更新在 float64 下一致，在 {dtype} 下不一致。"
"That holds for {names}.": "涉及 {names}。"
"If the torch script clips before it steps, check without grad_clip.":
  "如果 torch 脚本在更新前裁剪梯度，请去掉 grad_clip 再检查。"
"{count} calls of layers were compared one by one, forward and backward.":
  "逐个比较了 {count} 次层调用的前向与反向。"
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
"Dropout dropped nothing on either side. Its rate and its scaling were compared.":
  "两侧的 dropout 都没有丢弃任何元素；比较了它的比率和缩放。"
"The models' outputs don't line up, or the loss is not a tensor.":
  "两个模型的输出无法对齐，或损失不是张量。"
"So were {steps} steps of the optimizers.": "还比较了优化器的 {steps} 步更新。"
"Some calls or gradients were beyond the limit of {size} MB; raise memory=.":
  "部分调用或梯度超出了 {size} MB 的上限；请调大 memory=。"
"This kernel was called directly, or by an operator that has no twin.":
  "这个 kernel 是被直接调用的，或由没有对照实现的算子调用。"
"Only dense tensors of the usual dtypes can be recorded.": "只能记录常用数据类型的稠密张量。"
"{compared} of {calls} distinct calls were compared, each with its real inputs.":
  "{calls} 次不同的调用中比较了 {compared} 次，均使用真实输入。"
"{count} distinct calls, in {size} MB": "{count} 次不同的调用，占用 {size} MB"
"calls": "调用次数"
"first in": "首次所在层"
"at": "位置"
"Its results were not kept.": "它的结果没有保留。"
"Not recorded": "未记录"
"It is the opposite of count_include_pad.": "它与 count_include_pad 含义相反。"
"It is the opposite of batch_first.": "它与 batch_first 含义相反。"
"Paddle's momentum is the share of the old statistics that is kept, and torch's the share of the new.":
  "Paddle 的 momentum 是旧统计量保留的比例，torch 的则是新统计量所占的比例。"
"{name} is {here} here, and {other} is {there} there.":
  "此处 {name} 为 {here}，对方 {other} 为 {there}。"
"{name} is {here} here, which torch has no setting for.":
  "此处 {name} 为 {here}，torch 没有对应的设置。"
"Paddle updates the running variance with the batch's biased variance, and torch with the unbiased one. That changes what the model computes in eval mode, not in training.":
  "Paddle 用批次的有偏方差更新滑动方差，torch 用无偏方差。这会改变模型在 eval 模式下的结果，不影响训练时的结果。"
"Each side has what its formula gives. They divide by n and by n - 1, and n is {n} here.":
  "两侧都符合各自的公式。它们分别除以 n 和 n - 1，此处 n 为 {n}。"
"{name} has the shape {here} here and {there} there.":
  "{name} 的形状在此处为 {here}，在对方为 {there}。"
"That was in {dtype}.": "以上比较使用 {dtype}。"
"They were then compared in {dtype}.": "随后又以 {dtype} 进行了比较。"
"The models can't run in it on this device: {message}":
  "模型无法在此设备上以该类型运行：{message}"
"The weights are {here} here and {there} there.":
  "权重在 Paddle 一侧是 {here}，在 torch 一侧是 {there}。"
"It was turned off, since the frameworks cast different operators. opdiff.record() checks the operators as autocast runs them.":
  "已将其关闭，因为两个框架转换的算子不同。opdiff.record() 会按 autocast 实际运行的方式检查各算子。"
"In {layer}, torch computes in {dtype}, and the sides agree that far.":
  "在 {layer} 中，torch 以 {dtype} 计算，两侧在该精度内一致。"
"The fused kernel of the recurrent layer in {layer} has no twin. check_model compares such layers.":
  "{layer} 中循环层的融合 kernel 没有对照实现。check_model 可以比较这类层。"
"A side has no kernel for their dtypes. Name one that has, or use record(results=True) and check(\"recorded\").":
  "有一侧没有适用于这些数据类型的 kernel。请指定有该 kernel 的一侧，或使用 record(results=True) 和 check(\"recorded\")。"
"Its code takes {name} as the transpose of torch's.":
  "它的代码把 {name} 当作 torch 权重的转置来使用。"
"With that transposed, the outputs agree. That is right only if your conversion transposes it, which weights=\"keep\" checks.":
  "将其转置后输出一致。只有当你的权重转换也做了转置时这才正确，可用 weights=\"keep\" 检查。"
"The number of elements that dropout drops together is {here} here and {there} there.":
  "Dropout 每次一起丢弃的元素数，Paddle 一侧是 {here}，torch 一侧是 {there}。"
"So was one step of the optimizers.": "还比较了优化器的一步更新。"
"Both learning rates are 0, so the optimizers were compared at {rate}.":
  "两侧的学习率都是 0，因此改用 {rate} 比较优化器。"
"The Paddle model's weights come from torch's, so they were checked as they are.":
  "Paddle 模型的权重来自 torch 模型，因此按原样检查。"
"The Paddle model's weights are unrelated to torch's, so both models ran with torch's.":
  "Paddle 模型的权重与 torch 模型的无关，因此两个模型都使用 torch 的权重运行。"
"These buffers differ, and got torch's values. If your code computes them, that is a mistake. If they are learned or random, use weights=\"copy\".":
  "这些 buffer 的值不同，已改用 torch 的值。如果它们由你的代码算出，这就是一处错误；如果它们是学习得到的或随机的，请使用 weights=\"copy\"。"
"Its gradients were not kept, so only its outputs were compared.": "它的梯度没有保留，因此只比较了输出。"
