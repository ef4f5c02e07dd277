"There is no twin for this call: {message}": "该调用没有对应的 torch 实现：{message}"
"The values are random, so single elements can't be compared.": "结果是随机的，因此不能逐元素比较。"
"The values are random. Shapes and dtypes agree.": "结果是随机的。形状和 dtype 一致。"
"{text} In {count} draws, no difference in distribution shows.":
  "{text}在 {count} 次采样中未发现分布差异。"
"{text} Under a fixed seed, each side agrees with finite differences of its own forward in {places}.":
  "{text}固定随机种子后，双方的 {places} 都与各自前向的有限差分一致。"
"the definition": "数学定义"
"The sides draw from different distributions. {text}": "双方采样的分布不同。{text}"
"The outputs have the same distribution, but their gradients do not. {text}":
  "输出的分布相同，但梯度的分布不同。{text}"
"With a fixed seed, the gradient of {other} is the derivative of its own output, but the gradient of {side} is not.":
  "固定随机种子后，{side} 的梯度不是其自身前向的导数，而 {other} 的梯度是。"
"In float64, at flat position {position}, {side} gives {value}, and finite differences give {slope}.":
  "在 float64 下，展平后的位置 {position} 处，{side} 给出 {value}，有限差分给出 {slope}。"
"Values that are NaN or inf: {share} for {side}, and {other_share} for {other}.":
  "NaN 或 inf 的占比：{side} 为 {share}，{other} 为 {other_share}。"
"Values that are whole numbers: {share} for {side}, and {other_share} for {other}.":
  "整数值的占比：{side} 为 {share}，{other} 为 {other_share}。"
"Each single element has the same distribution in {side} and {other}, but the dependence between neighbouring elements differs.":
  "{side} 与 {other} 的单个元素分布相同，但相邻元素之间的相关性不同。"
"Over {count} draws, in a sample of {elements} of the elements, the mean and standard deviation are {first} for {side}, and {second} for {other}.":
  "在 {count} 次采样中，所抽取的 {elements} 个元素的均值和标准差：{side} 为 {first}，{other} 为 {second}。"
"float64 on both sides": "双方的 float64 计算"
"Both sides have the same error. {evidence}": "双方存在相同的错误。{evidence}"
"With other values in the floating-point inputs, {side} still gives exactly 0 at these positions, so an index, a mask or an argument selects them.":
  "更换浮点输入的取值后，{side} 在这些位置上仍恰好为 0：这些位置由索引、掩码或某个参数选定。"
"{side} clamps: its result does not change when the inputs grow by 6%, and the sides agree once the large inputs are reduced.":
  "输入增大 6% 时，{side} 保持不变；把过大的输入改为适中的值后双方一致：{side} 做了截断。"
"The gradients have the same symmetric part. They differ only in how it is split between the two triangles.":
  "两个梯度的对称部分相同：双方只是在上下三角之间的分配方式不同。"
"The inputs are finite, and very close to them both sides give the same finite gradient. 0/0 or 0·inf occurs only at this exact point.":
  "输入是有限值，且在紧邻处双方给出相同的有限梯度：0/0 或 0·inf 只出现在该点本身。"
"This is a tie or a kink: the gradient jumps at these inputs, and very close to them the sides agree.":
  "在紧邻这些输入处双方一致，而梯度在此跳变：这里是并列值或不可导点。"
"Very close to these inputs the sides agree, but the gradient grows without limit, so it has no true value at this point.":
  "在紧邻这些输入处双方一致，但梯度趋于无穷：该点本身没有真值。"
"The gradient of {side} is outside the range of those at nearby points.":
  "{side} 的取值超出了该点两侧梯度的范围。"
"The gradient of {side} is invalid: the gradients have the same sum at all nearby points, and its sum is {ratio} times that.":
  "{side} 的取值不合法：附近各点的梯度之和都相同，而它的梯度之和是该值的 {ratio} 倍。"
"The gradient of {side} is valid: it lies between those at nearby points.":
  "{side} 的取值合法：它介于该点两侧的梯度之间。"
"With ordinary numbers in place of the NaN inputs, the sides agree on these elements.":
  "把输入中的 NaN 换成普通数值后，双方在这些元素上一致。"
"With ordinary numbers in place of the infinite inputs, the sides agree on these elements.":
  "把输入中的无穷换成普通数值后，双方在这些元素上一致。"
"The result depends on the number that replaces the NaN, so it should be NaN.":
  "结果随替代 NaN 的数值而变化，因此结果同样未知，应为 NaN。"
"The inputs are finite, and the sides agree once the extreme values are made moderate.":
  "输入是有限值，把其中极端的量级改为适中的值后双方一致。"
"After a small change of the inputs, {nan} still gives NaN and {constant} still gives the same constant.":
  "略微改动输入后，{nan} 仍给出 NaN，{constant} 仍给出同一个常数。"
"At these elements the output is NaN on both sides, so no gradient exists. A constant hides that.":
  "双方在这些位置的输出都是 NaN，梯度并不存在，而填入常数掩盖了这一点。"
"The results are tiny, and differ by at most the rounding error of a number near 1. On ordinary inputs the sides agree.":
  "结果非常小，差异不超过 1 附近数值的舍入误差。对普通输入，双方一致。"
"{side} stores the scalar arguments in float32: when they are rounded to float32, its result does not change and the sides agree.":
  "把标量参数舍入到 float32 后双方一致，且 {side} 的结果完全不变：它用 float32 保存这些参数。"
"The results are float64, but have only the accuracy of float32: the relative error is {error}.":
  "结果为 float64，但只达到 float32 的一致程度：相对误差为 {error}。"
"The integers are too large for {dtype} and differ only in the digits that it drops. One side's result is exactly a {dtype} value.":
  "这些整数超出了 {dtype} 的精度，差异只在被它舍去的数位上，且一方的结果恰好是 {dtype} 可表示的值。"
"The gradient differs only through the elements of {where} that differ.":
  "梯度的差异完全来自 {where} 中不一致的元素。"
"{other} computes a result, and {side} raises {message}":
  "{other} 能算出结果，而 {side} 抛出 {message}"
"{side} accepts the call when no tensor is empty, and the result of {other} matches the definition.":
  "没有空 Tensor 时 {side} 接受该调用，且 {other} 的结果符合定义。"
"{side} raises {message}": "{side} 抛出 {message}"
"Neither side accepts the call. {a} {b}": "双方都不接受该调用。{a} {b}"
"{side} died in {phase} ({signal}).{output}":
  "{side} 在{phase}阶段崩溃（{signal}）。{output}"
"{side} hung in {phase}: {message}.": "{side} 在{phase}阶段卡住：{message}。"
"{side} ran out of memory in {phase}: {message}":
  "{side} 在{phase}阶段内存不足：{message}"
"{side} has no kernel for this call: {message}":
  "{side} 没有支持该调用的 kernel：{message}"
"opdiff failed while running {side}, which is not the framework's fault: {message}":
  "opdiff 在运行 {side} 时自身出错，与框架无关：{message}"
"In {count} of the small elements the sides share few digits, but they differ by at most {gap}, which is less than the rounding error of the largest element.":
  "在 {count} 个较小的元素上，双方相同的有效数字很少，但差异至多为 {gap}，小于最大元素的舍入误差。"
"Both sides lose a similar number of digits in {count} of the elements: up to {a} and {b} times the rounding tolerance.":
  "双方在 {count} 个元素上有程度相近的精度损失：最多分别为舍入误差的 {a} 倍和 {b} 倍。"
"{name} is halfway between two integers": "{name} 恰在两个整数正中"
"{a} or {b}": "{a} 或 {b}"
"{name} is NaN": "{name} 为 NaN"
"{name} is infinite": "{name} 为无穷"
"Finite differences in float64 confirm the gradient of {side}: {truth} for {element}.":
  "float64 有限差分验证了 {side} 的梯度：{element} 处为 {truth}。"
"{a} returns {a_outputs}, and {b} returns {b_outputs}.":
  "{a} 返回 {a_outputs}，而 {b} 返回 {b_outputs}。"
"{a} gives the shape {a_shape}, and {b} gives {b_shape}.":
  "{a} 给出的形状为 {a_shape}，而 {b} 为 {b_shape}。"
"By the definition, the result has the shape {shape}.": "按定义，结果的形状应为 {shape}。"
"{a} gives {a_dtype}, and {b} gives {b_dtype}.":
  "{a} 给出 {a_dtype}，而 {b} 给出 {b_dtype}。"
"{dtype} can't hold the result: {value} becomes {wrapped}.":
  "{dtype} 无法容纳该结果：{value} 变成了 {wrapped}。"
"{other} computes the gradient of {name}, and {side} raises in backward: {message}":
  "{other} 能计算 {name} 的梯度，而 {side} 在反向中报错：{message}"
"A gradient has the shape of its input, {shape}.": "梯度的形状应与其输入相同，即 {shape}。"
"{other} computes the gradient of {name}, and {side} refuses to: {message}":
  "{other} 能计算 {name} 的梯度，而 {side} 拒绝计算：{message}"
"Neither side computes this gradient. When it is requested, {side} raises {message}":
  "双方都不计算该梯度；要求计算时，{side} 抛出 {message}"
"{side} gives no gradient for {name}, and {other} computes one.":
  "{side} 不给出 {name} 的梯度，而 {other} 会计算该梯度。"
"{side} gives no gradient for {name}, and {other} gives zeros.":
  "{side} 不给出 {name} 的梯度，而 {other} 给出全零。"
"Finite differences are zero too: the output does not change with this input.":
  "有限差分同样为零：输出不随该输入变化。"
"Finite differences don't confirm the gradient of {side} either.":
  "有限差分也未能验证 {side} 的梯度。"
"For {element}, {source} gives {truth}; {a} has {a_value} and {b} has {b_value}.":
  "在 {element} 处，{source}给出 {truth}；{a} 为 {a_value}，{b} 为 {b_value}。"
"exact arithmetic": "精确计算"
"The outputs have different shapes, so the gradients can't be expected to agree.":
  "输出的形状不同，因此不能要求梯度一致。"
"The results are equivalent: they differ only in {reason}.": "结果等价：区别仅在于{reason}。"
"The results agree within rtol={rtol} and atol={atol}.":
  "结果在 rtol={rtol}、atol={atol} 的容差内一致。"
"The results are bit-identical.": "结果逐位一致。"
"The results differ by rounding only.": "结果仅有舍入误差。"
"The values are random or uninitialised. Shapes and dtypes agree.":
  "数值是随机的或未初始化的；形状和 dtype 一致。"
"These elements fail the requested tolerance, but differ by rounding only.":
  "这些元素未达到所要求的标准，但仅有舍入误差。"
"These values come from an upstream gradient that doesn't depend on which valid output a side chose.":
  "这些值所用的上游梯度与各方选择哪一个合法输出无关。"
"{count} of {size} elements": "全部 {size} 个元素中的 {count} 个"
"{a} and {b} differ in {extent}. At worst {a} gives {a_value} where {b} gives {b_value}.":
  "{a} 与 {b} 不一致，涉及{extent}。差异最大处 {a} 为 {a_value}，{b} 为 {b_value}。"
"{summary} This follows from the difference in {where}.":
  "{summary}这是由 {where} 的差异引起的。"
"{a} gives {a_value} where {b} gives {b_value}, in {extent}.":
  "{a} 给出 {a_value}，而 {b} 给出 {b_value}，涉及{extent}。"
"the only element": "唯一的元素"
"both elements": "全部两个元素"
"all {size} elements": "全部 {size} 个元素"
"{extent}: exactly where {rule}": "{extent}，恰好是满足 {rule} 的那些"
"Both document their choice: {convention}": "双方的文档都说明了各自的约定：{convention}"
"One side has an epsilon or a threshold near 0 or 1: the difference remains after a tiny change of the inputs, and disappears when they move well away from 0 and 1.":
  "轻微扰动输入后差异仍在，而把接近 0 或 1 的输入移远后差异消失：某一方在那里使用了 epsilon 或阈值。"
"One side adds a constant: the relative error grows as the inputs shrink, and shrinks as they grow.":
  "缩小输入时相对差异增大，放大输入时按比例减小：某一方加上了一个常数。"
"With all inputs multiplied by {factor}, the sides agree and the result of {side} only scales, so the other side has a fixed threshold.":
  "所有输入乘以 {factor} 后双方一致，而 {side} 的结果只是按比例缩放：另一方有固定的阈值。"
"The gradient of {side} is not the derivative of its output.":
  "{side} 的梯度不是其自身输出的导数。"
"The inputs are float64, and the results differ by far more than its rounding.":
  "输入为 float64，结果的差异远超其舍入误差。"
"The inputs are exact, and the results differ by more than any rounding.":
  "输入是精确值，结果的差异超出任何舍入。"
"The results differ in float64 too, so it isn't rounding.":
  "在 float64 下结果同样不同，因此不是舍入造成的。"
"{other} writes to this input, and {side} leaves it as it was.":
  "{other} 会改写该输入，而 {side} 保持其不变。"
"{side} reads or returns uninitialised memory: its result changes when new memory is filled with other bytes.":
  "用其他字节填充新分配的内存后，{side} 给出不同的值：它读取或返回了未初始化的内存。"
"With the same values in contiguous tensors, {side} agrees with the other side, whose result is the same for both layouts.":
  "把同样的值放入连续的 Tensor 后，{side} 的结果与另一方在两种布局下的结果相同。"
"An intermediate value leaves the range of {dtype}: the difference depends on the size of the inputs, and in float64 the sides agree.":
  "在 float64 下双方给出相同的值，且差异取决于输入的大小：某个中间量超出了 {dtype} 的范围。"
"Only one side is NaN at these elements, and the true values depend on a NaN input.":
  "这里只有一方是 NaN，而真值依赖于一个 NaN 输入。"
"One side is not finite at these elements, and the true values depend on an infinite input.":
  "这里有一方不是有限值，而真值依赖于一个无穷大的输入。"
"In float64 the result is NaN too, and {constant} gives a constant at these elements.":
  "在 float64 下结果同样是 NaN，而 {constant} 在那里给出同一个常数。"
"Rounding changes the outcome of a comparison: the result jumps within one rounding error of these inputs, and in float64 the sides agree.":
  "在 float64 下双方一致，而结果在这些输入的一次舍入范围内发生跳变：舍入改变了某次比较的结果。"
"Only the float64 kernel of {side} is wrong: on the same inputs, both sides in float32 and {other} in float64 agree.":
  "输入相同时，双方在 float32 下一致，{other} 在 float64 下也与之一致。只有 {side} 的 float64 kernel 有误。"
"Only the {dtype} kernel is wrong. In float64 the sides agree, and this is not rounding: {how}.":
  "在 float64 下双方一致，但这不是舍入：{how}。只有 {dtype} 的 kernel 有误。"
"Digits are lost in {dtype}: in float64 the error shrinks by the ratio of the two precisions, and the sides agree.":
  "在 float64 下双方一致，残余误差恰好按两种精度之比缩小：{dtype} 下丢失了有效数字。"
"The sign of the error changes between nearby inputs, so it comes from rounding.":
  "误差的符号随输入来回变化，只有舍入才会如此。"
"A small term is lost when it is added to a large one: the sides agree on smaller inputs, and float64 fails in the same way on larger ones.":
  "小的项与大的项相加时被舍去：输入较小时双方一致，而输入更大时 float64 也出现同样的错误。"
"the results keep a fixed ratio when the inputs change": "改变输入时两个结果保持固定的比值"
"The error shrinks as the inputs are made moderate, and its sign changes between nearby inputs, so it comes from rounding.":
  "输入趋于适中时误差逐渐消失，且符号随输入来回变化：这是舍入。"
"{side} casts the scalar arguments to {dtype}: when they are cast beforehand, its result does not change and the sides agree.":
  "把标量参数转换为 {dtype} 后双方一致，且 {side} 的结果不变：它在使用前做了类型转换。"
"With the integer inputs rounded to values that {dtype} can hold, the sides agree.":
  "把整数输入舍入为 {dtype} 能表示的值后，双方一致。"
"The values of {side} are the raw bits of the {dtype} numbers.":
  "{side} 的值是 {dtype} 数的原始比特。"
"The values of {side} are the other side's, wrapped around in {dtype}.":
  "{side} 的值是另一方的值在 {dtype} 中回绕后的结果。"
"The result of {side} does not follow its documentation. {convention}":
  "{side} 的结果与其文档不符。{convention}"
"float64": "改用 float64"
"contiguous inputs": "使用连续的输入"
"numbers in place of NaN": "用普通数代替 NaN"
"numbers in place of inf": "用普通数代替 inf"
"slightly changed inputs": "扰动输入"
"moderate magnitudes": "改用适中的数量级"
"other inputs": "改用其他输入"
"The evidence fits more than one cause: {causes}.": "证据同时符合多种原因：{causes}。"
"{side} gives different values on each run with the same inputs. They are random, or are read from outside its tensors.":
  "在相同的输入上，{side} 每次给出不同的值：它们是随机的，或读自 Tensor 之外的内存。"
"The call is singular at these inputs: the smallest change of the inputs changes both results completely, and a little further away the sides agree.":
  "该调用在这些输入处是奇异的：输入的极小变化就会使两侧的结果完全改变，而再稍远一些两侧就一致。"
"Rounding does not explain an error of this size or pattern.": "舍入无法解释这种大小或形态的误差。"
"One side has no float64 kernel for this call, so a rounding error cannot be told from a wrong formula.":
  "某一方没有该调用的 float64 kernel，因此无法区分舍入与公式的差异。"
"With {change}, the difference at {element} goes from {before} to {after} times the rounding tolerance.":
  "{change}后，{element} 处的差距从舍入所能解释的 {before} 倍变为 {after} 倍。"
"The result of {other} is garbage: it depends on what the memory held before.":
  "{other} 的结果随内存原有的内容而变化：它是无效值。"
"The documentation of {side} allows this form of the call.": "{side} 的文档允许这种调用形式。"
"That is an internal error, not a deliberate refusal, and the result of {other} matches the definition.":
  "这是内部错误而非有意拒绝，且 {other} 的结果与定义相符。"
"{side} accepts the same values in contiguous tensors.":
  "把同样的值放入连续的 Tensor 后，{side} 可以接受。"
"the first index is 1 or more: in every batch after the first":
  "第一个下标不小于 1，即第一个之后的每个 batch"
"the index along axis {axis} is {first} or more": "第 {axis} 轴的下标不小于 {first}"
"the index along axis {axis} is {index}": "第 {axis} 轴的下标为 {index}"
"the index along axis {axis} is below {end}": "第 {axis} 轴的下标小于 {end}"
"{side} accepts the call in forward, so its backward must not raise.":
  "{side} 的前向接受了该调用，因此其反向不应报错。"
"a finite difference of the forward of {side} in float64":
  "对 {side} 的前向做 float64 有限差分"
"Both sides give only NaN, so no number was compared.": "双方都只给出 NaN，因此没有比较任何数值。"
"The results are empty, so only shapes and dtypes were compared.":
  "结果为空，因此只比较了形状和 dtype。"
"Neither side returns a tensor or a number, so nothing was compared.":
  "双方都没有返回 Tensor 或数值，因此没有比较任何内容。"
"{extent}, all of them where {rule}": "{extent}，且均满足：{rule}"
"about {count} of {size} elements": "{size} 个元素中的约 {count} 个"
"The squares of some inputs underflow in {dtype}. With the inputs scaled up just enough, the sides agree.":
  "某些输入的平方在 {dtype} 中下溢。把输入放大到恰好不下溢后，双方一致。"
"The gradient of each side is the derivative of its own output.": "双方的梯度都是其各自输出的导数。"
"A sum of {terms} terms in {dtype} can have an error of this size.":
  "误差的大小与用 {dtype} 累加 {terms} 项相符。"
"float64 on this machine": "本机的 float64 计算"
"nearby inputs have the same error, and ordinary inputs have it too":
  "误差不随输入的微小变化而改变，在普通输入上也会出现"
"the error occurs only at these exact values, and the smallest change removes it":
  "误差恰好出现在这些取值上，稍作改变即消失"
"A sum of {terms} terms in {dtype} can have an error of this size, and with most terms set to 0 the sides agree.":
  "把大部分项置为 0 后双方一致，且误差与用 {dtype} 累加 {terms} 项相符。"
"{side} was recorded, so a substitute made its float64 runs. It could not be run again with other memory, layouts, input values or scalars.":
  "{side} 是已记录的结果，其 float64 计算由本机代为完成，无法换用其他内存、布局、输入值或标量重跑。"
"A constant is stored in float32: the results are tiny and differ by at most the rounding error of a number near 1, and float64 gives a different error of the same size.":
  "结果很小，其差异不超过 1 附近一个数的舍入误差。在 float64 下误差不同但量级相当：某个常数以 float32 保存。"
"no digit is correct on these or nearby inputs, although no input or result is extreme":
  "输入和结果都不极端，但在这些输入及其附近，结果没有一位有效数字正确"
"{side} rounds the integer inputs to {dtype}: when they are rounded beforehand, only its result does not change.":
  "把整数输入舍入到 {dtype} 能表示的值后，只有 {side} 的结果不变：它在使用前就做了舍入。"
"An intermediate value wraps around: products of the inputs do not fit in {dtype}, and with smaller inputs the sides agree.":
  "输入的乘积超出 {dtype} 的范围。换成乘积不超出的输入后双方一致：某个中间结果发生了回绕。"
"The definition also gives NaN at these elements.": "按定义，该处同样没有数值。"
"The call asks for {dtype}.": "调用要求的是 {dtype}。"
"the limit of both sides as the inputs grow": "输入不断增大时双方的极限"
"{side} was recorded, so the experiments ran on a substitute that gives the same values in float64.":
  "{side} 是记录下来的结果，因此实验在替身上进行；替身在 float64 下于此处给出相同的值。"
"{source}, shared between the two triangles as {side} does it,":
  "{source}（按 {side} 的方式分配到上下两个三角）"
"The problem is too ill-conditioned to compare: one rounding of the inputs changes {where} completely, and the sides share no digit of it.":
  "问题过于病态，无法比较：输入的一次舍入就会让 {where} 完全改变，双方的结果没有一位有效数字相同。"
"Large terms cancel, and the error has the size of their rounding error in {dtype}. In float64 and on ordinary inputs the sides agree.":
  "较大的项相互抵消，误差与这些项在 {dtype} 下的舍入量相当。在 float64 下以及普通输入上双方一致。"
"{side} computes in TF32: cutting the inputs to its 10 bits of fraction predicts {share} of the squared error. Turn TF32 off to get float32's accuracy.":
  "{side} 使用 TF32 计算：把输入缩减到 TF32 的 10 位尾数，可以预测平方误差的 {share}。关闭 TF32 即可得到 float32 的精度。"
"The RMS error of {side} is {times} times that of one rounding to {dtype}.":
  "{side} 的均方根误差是一次舍入到 {dtype} 的 {times} 倍。"
"Against {source}, {count} relative errors of {side} have a mean of {mean} and an RMS of {rms}; one rounding has 0 and {honest}.":
  "以{source}为准，{side} 的 {count} 个相对误差均值为 {mean}，均方根为 {rms}；一次舍入的对应值为 0 和 {honest}。"
"On average the results of {side} are {share}% {way}. Rounding has no such bias.":
  "{side} 的结果平均{way} {share}%。舍入不会产生这样的偏差。"
"too high": "偏高"
"too low": "偏低"
"too large in magnitude": "在绝对值上偏大"
"too small in magnitude": "在绝对值上偏小"
"With +0 or a tiny negative number in place of the inputs that are -0, the sides agree.":
  "把输入中的 -0 换成 +0 或极小的负数后，两侧一致。"
"The sides give opposite infinities, in float64 too, and agree wherever they are finite: they divide by zeros of opposite sign.":
  "两侧给出符号相反的无穷大，float64 下也是如此，而结果有限时两侧一致：它们除以了符号相反的零。"
"With tiny numbers of the same sign in place of the zeros, both sides give the same sign, so that sign is correct.":
  "把零换成同号的极小数后，双方结果的符号相同，因此该符号是正确的。"
"These elements differ only in the sign of a zero, which a later division would show.":
  "这些元素仅零的符号不同，后续的除法会使其显现。"
"The results are equal, but some zeros have the other sign.": "结果相等，但部分零的符号不同。"
"any number in place of the NaN": "用任意数代替 NaN"
"The values of {side} are the other side's, rounded up in {dtype} so that they wrap around.":
  "{side} 的值是另一侧的值在 {dtype} 中向上舍入后溢出回绕的结果。"
"{side} documents which dtypes it promotes, and these are not among them.":
  "{side} 的文档列出了可以提升的 dtype，这些 dtype 不在其中。"
"The gradient is zero only at these inputs. On other inputs, {side} gives a gradient that is not zero.":
  "梯度只在这些输入处为零：在其他输入处，{side} 的梯度不为零。"
"A product of many values leaves the range of {dtype}: the sides agree on inputs close to 1, and float64 fails too on inputs further from 1.":
  "许多值的乘积超出了 {dtype} 的范围：输入接近 1 时双方一致，输入离 1 更远时 float64 也会出错。"
"float64 with smaller numbers for the equal inputs": "把相等的输入换成较小的数后的 float64 计算"
"A small term is lost when it is added to equal inputs this large, in float64 too.":
  "较小的项与这么大的相等输入相加时会丢失，在 float64 中也是如此。"
