"{name} is the transpose of what it should be.": "{name} 是正确值的转置。"
"Only {side} has and trains {names}.": "只有 {side} 拥有并训练 {names}。"
"{name} holds the values that belong in {other}.":
  "{name} 保存的是本应属于 {other} 的值。"
"These differ too: {names}.": "以下权重也不同：{names}。"
"the loss": "损失函数"
"the model's own code": "模型自身的代码"
"{names} and {count} more": "{names} 等，另有 {count} 个"
"{count} not compared": "{count} 项未比较"
"{what}: {reason}": "{what}：{reason}"
"The same holds in {places}.": "{places} 中也是如此。"
"Called at {line}.": "调用位置：{line}。"
"More findings are in {places}.": "{places} 中还有更多问题。"
"Not compared": "未比较"
"A side draws random numbers there, other than by dropout.":
  "有一侧在该处使用了 dropout 以外的随机数。"
"The masks that it makes or passes on give {layer} other results.":
  "它生成或传递的掩码使 {layer} 得到不同的结果。"
"Also, {text}": "此外，{text}"
"In {layer}, {text} On these inputs that has no effect.":
  "在 {layer} 中，{text}对这些输入没有影响。"
"{where} is what its own code passes to {layer}.":
  "{where} 是它自身的代码传给 {layer} 的值。"
"{where} is what its own code passes back to {layer}.":
  "{where} 是它自身的代码回传给 {layer} 的梯度。"
"No operator that it calls accounts for that, so compare the two layers' code.":
  "它调用的算子都不能解释这一差异，请对比两层的代码。"
"the model": "模型"
"Each framework documents its own place for epsilon: Paddle divides by sqrt(mean_square + epsilon), and torch by sqrt(mean_square) + eps.":
  "两个框架各自在文档中规定了 epsilon 的位置：Paddle 除以 sqrt(mean_square + epsilon)，torch 除以 sqrt(mean_square) + eps。"
"With the same {name} on both sides, that difference is gone.":
  "两侧使用相同的 {name} 后，该差异消失。"
"With epsilon at {tiny} on both sides, the updates agree.":
  "两侧的 epsilon 都取 {tiny} 时，更新一致。"
"The frameworks use the same epsilon in different ways.":
  "两个框架以不同的方式使用同一个 epsilon。"
"{a} {b}": "{a}{b}"
"That holds for {names}.": "涉及 {names}。"
"If the torch script clips before it steps, check without grad_clip.":
  "如果 torch 脚本在更新前裁剪梯度，请去掉 grad_clip 再检查。"
"{count} calls of layers were compared one by one, forward and backward.":
  "逐个比较了 {count} 次层调用的前向与反向。"
"Dropout dropped nothing on either side. Its rate and its scaling were compared.":
  "两侧的 dropout 都没有丢弃任何元素；比较了它的比率和缩放。"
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
"Paddle updates the running variance with the batch's biased variance, and torch with the unbiased one. That changes what the model computes in eval mode, not in training.":
  "Paddle 用批次的有偏方差更新滑动方差，torch 用无偏方差。这会改变模型在 eval 模式下的结果，不影响训练时的结果。"
"Each side has what its formula gives. They divide by n and by n - 1, and n is {n} here.":
  "两侧都符合各自的公式。它们分别除以 n 和 n - 1，此处 n 为 {n}。"
"That was in {dtype}.": "以上比较使用 {dtype}。"
"They were then compared in {dtype}.": "随后又以 {dtype} 进行了比较。"
"The models can't run in it on this device: {message}":
  "模型无法在此设备上以该类型运行：{message}"
"It was turned off, since the frameworks cast different operators. opdiff.record() checks the operators as autocast runs them.":
  "已将其关闭，因为两个框架转换的算子不同。opdiff.record() 会按 autocast 实际运行的方式检查各算子。"
"The fused kernel of the recurrent layer in {layer} has no twin. check_model compares such layers.":
  "{layer} 中循环层的融合 kernel 没有对照实现。check_model 可以比较这类层。"
"A side has no kernel for their dtypes. Name one that has, or use record(results=True) and check(\"recorded\").":
  "有一侧没有适用于这些数据类型的 kernel。请指定有该 kernel 的一侧，或使用 record(results=True) 和 check(\"recorded\")。"
"Both learning rates are 0, so the optimizers were compared at {rate}.":
  "两侧的学习率都是 0，因此改用 {rate} 比较优化器。"
"Its gradients were not kept, so only its outputs were compared.":
  "它的梯度没有保留，因此只比较了输出。"
"That is the share of the old statistics that is kept. In torch it is 1 - momentum.":
  "这是旧统计量保留的比例；在 torch 中它等于 1 - momentum。"
"Its code takes {name} as the transpose of the original's.":
  "它的代码把 {name} 当作原模型权重的转置来使用。"
"that weight transposed": "该权重的转置"
"the original's mask": "原模型的掩码"
"the opposite of the original's mask": "原模型掩码的取反"
"a causal mask": "因果掩码"
"With {fix} in the port, that difference is gone.": "在移植模型中改用 {fix} 后，该差异消失。"
"Check the conversion of {names}, which each side keeps in its own form.":
  "两侧以各自的形式保存 {names}，请检查它们的转换。"
"Rounding hides it on these inputs. In float64 it changes {where}.":
  "对这些输入，它被舍入误差掩盖；在 float64 下它会改变 {where}。"
"With {fix} in the port, most of that difference is gone.":
  "在移植模型中改用 {fix} 后，该差异大部分消失。"
"In {layer} the original uses {dtype}, and the sides agree that far.":
  "在 {layer} 中，原模型使用 {dtype}，两侧在该精度内一致。"
"The number of elements that dropout drops together": "Dropout 每次一起丢弃的元素数"
"The layer's class": "该层的类"
"The shape of {name}": "{name} 的形状"
"Some of its weights are unpaired, and were not copied. If the layers are the same, add pairs={entry}. If one side fuses them, load your own conversion and use weights=\"keep\".":
  "它的部分权重没有配对，因而未被复制。如果两层相同，请加上 pairs={entry}；如果有一侧做了融合，请加载自己转换的权重并使用 weights=\"keep\"。"
"Without the original's framework and device, its operators can't be checked.":
  "缺少原模型的框架和设备，无法检查它的算子。"
"{name} is {a} in {port} and {b} in {original}.":
  "{name} 在 {port} 中为 {a}，在 {original} 中为 {b}。"
"{name} does not hold the values of the original's {other}.":
  "{name} 的值与原模型的 {other} 不同。"
"{a} and {b} are one tensor in {side} only, so the models train differently.":
  "{a} 与 {b} 只在 {side} 中是同一个张量，因此训练会使两个模型分离。"
"{name} is frozen in {side} only.": "{name} 只在 {side} 中被冻结。"
"{name} holds the values of the original's {other} in a wrong order.":
  "{name} 的值与原模型的 {other} 相同，但顺序错误。"
"the port": "移植模型"
"the original": "原模型"
"The dtype of the weights": "权重的数据类型"
"The port keeps these weights in another form, so their gradients were not compared.":
  "移植模型以另一种形式保存这些权重，因此没有比较它们的梯度。"
"The port's weights come from the original's, so they were checked as they are.":
  "移植模型的权重来自原模型，因此按原样检查。"
"The port's weights are unrelated to the original's, so it ran with the original's.":
  "移植模型的权重与原模型的无关，因此使用原模型的权重运行。"
"These buffers differ, and got the original's values. If your code computes them, that is a mistake. If they are learned or random, use weights=\"copy\".":
  "这些 buffer 的值不同，已改用原模型的值。如果它们由你的代码算出，这就是一处错误；如果它们是学习得到的或随机的，请使用 weights=\"copy\"。"
"The whole port raises: {message}": "整个移植模型运行时报错：{message}"
"The relative error is {a} in their outputs, and {b} in their gradients.":
  "输出的相对误差为 {a}，梯度的相对误差为 {b}。"
"These outputs or weights of {side} have no counterpart.":
  "{side} 的这些输出或权重没有对应项。"
"Its backward can't be compared, since an unpaired output has a gradient.":
  "有一个没有对应项的输出带有梯度，因此无法比较它的反向。"
"Each layer agrees on its own, so the difference builds up between them.":
  "使用原模型的输入时每一层都一致，因此差异是在层与层之间累积的。"
"In {names} only inner results differ, so they were compared whole.":
  "在 {names} 中，两侧只有中间结果不同，因此作为整体比较。"
"In {names}, one side has tiny values where the other has zeros, as Paddle's softmax gives at masked places. They are too small to reach the output.":
  "在 {names} 中，一侧为零的位置在另一侧是极小的值，Paddle 的 softmax 在被掩码的位置就会如此。它们太小，不会影响输出。"
"These unpaired layers count as their container's own code: {names}.":
  "移植模型中没有配对的层，按其容器自身的代码比较：{names}。"
"Steps of the optimizers that were compared: {count}.": "比较了优化器的 {count} 步更新。"
"These buffers differ, and were copied too: {names}.":
  "以下 buffer 的值不同，也已被复制：{names}。"
"The dtype of {name}": "{name} 的数据类型"
"unknown": "未知"
"The whole models agree.": "两个模型整体一致。"
"The whole models differ.": "两个模型整体不一致。"
"The port never uses them on these inputs.": "对这些输入，移植模型从未使用它们。"
"The update of {name} has a relative error of {error}.":
  "{name} 的更新量的相对误差为 {error}。"
"{a} and {b} take different steps, and no setting accounts for it.":
  "{a} 与 {b} 的更新不同，且没有哪项设置能解释。"
"The optimizer of {side} lacks {names}.": "{side} 的优化器缺少 {names}。"
"The relative error of {where} is {error}.": "{where} 的相对误差为 {error}。"
"Nearly all elements are off in one direction, also in float64. That is not rounding.":
  "几乎所有元素都偏向同一方向，在 float64 下也是如此，所以不是舍入造成的。"
"The framework causes it: with the original's results for this call, the difference is gone.":
  "这是框架造成的：把这次调用的结果换成原模型一侧的结果后，差异消失。"
"{name} is {old} in the call of {operator} at {line}.":
  "{line} 处调用 {operator} 时，{name} 为 {old}。"
"The port's output has NaN.": "迁移后的模型输出含有 NaN。"
