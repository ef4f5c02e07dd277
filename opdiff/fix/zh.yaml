"version": "版本号"
"commit": "提交"
"opdiff {version}, input generator {generator}.":
  "opdiff {version}，输入生成器版本 {generator}。"
"device": "设备"
"settings": "设置"
"Versions": "版本信息"
"Reproducer": "复现脚本"
"The results come from a dump, so the kernels are not known.":
  "结果来自 dump 文件，因此无法得知运行了哪些 kernel。"
"The kernels of a compiled graph can't be traced; check the call in eager mode.":
  "无法观察编译后计算图的 kernel；请在动态图模式下检查该调用。"
"No kernel was seen to run.": "没有观察到任何 kernel 运行。"
"If y has more axes than x, the CPU swaps them and runs {name}.":
  "若 y 的维数多于 x，CPU 会交换二者并运行 {name}。"
"Unless alpha is positive, the kernel runs {name} instead.":
  "若 alpha 不是正数，kernel 改为运行 {name}。"
"Your function": "你的函数"
"Everything that ran": "运行过的全部代码"
"The marked call of {api} differs on its own.": "标记处对 {api} 的调用，单独检查时也存在差异。"
"Each call here matches on its own, so the difference comes from the Python between them.":
  "这里的每个调用单独检查时都一致，因此差异来自它们之间的 Python 代码。"
"{apis} could not be checked alone. The other calls here match.":
  "{apis} 无法单独检查。这里的其他调用都一致。"
"{reason} With {option}, the call skips the marked line, and matches.":
  "{reason}改用 {option} 后，调用不经过标记的行，结果也一致。"
"The marked line has the constant {n}.": "常数 {n} 就在标记的行上。"
"The other kernels": "其他 kernel"
"Forward runs {kernels}.": "前向运行 {kernels}。"
"Backward runs {kernels}.": "反向运行 {kernels}。"
"The last kernel to start was {kernel}.": "最后启动的 kernel 是 {kernel}。"
"No body was found for {kernels}.": "没有找到 {kernels} 的函数体。"
"No body for {kernels} was found in the wheel. A checkout of Paddle would have it.":
  "wheel 中没有找到 {kernels} 的源码，Paddle 的源码仓库中有。"
"The error is raised at": "报错位置："
"{label}, in the checkout": "{label}（来自源码仓库）"
"{label}:": "{label}："
"{kernel} is written in Python, and ran these lines":
  "{kernel} 由 Python 实现，运行了以下各行"
"The derivative of {symbol}": "{symbol} 的导数"
"{kernel} runs {symbol}": "{kernel} 运行 {symbol}"
"The version of {kernel} for the other device, {device}":
  "{kernel} 在另一设备（{device}）上的版本"
"The CUDA kernel often includes this header too.": "CUDA kernel 通常也包含这个头文件。"
"{kernel} has no output for some of the inputs": "{kernel} 没有为部分输入声明输出"
"The Python that launched {kernel}": "调用 {kernel} 的 Python 代码"
"{kernel} refers to {symbol}": "{kernel} 引用了 {symbol}"
"{kernel} is registered for {device}": "{kernel} 在 {device} 上的注册位置"
"The inputs and outputs of {kernel}": "{kernel} 的输入与输出"
"The unit test of {kernel}": "{kernel} 的单测"
"What goes wrong": "问题是什么"
"Why it happens": "为什么会这样"
"What else was checked": "还验证了什么"
"Fix a crash in {api}": "修复 {api} 的崩溃"
"Fix a hang in {api}": "修复 {api} 的卡死"
"Fix {result} in {api}: {topic}": "修复 {api} 中{result}：{topic}"
"Align {result} in {api} with {other}: {topic}":
  "使 {api} 中{result}与 {other} 对齐：{topic}"
"the output": "输出的值"
"the argument {name}": "参数 {name} 的值"
"the gradient for {name}": "对 {name} 的梯度"
"the second derivative for {name}": "对 {name} 的二阶导数"
"some elements are never written": "部分元素从未被写入"
"the formulas differ": "公式不同"
"the kernel for one dtype is wrong": "某个数据类型的 kernel 有误"
"the result depends on an input's strides": "结果依赖于输入的步长"
"the shapes differ": "形状不同"
"a gradient is missing": "缺少梯度"
"the formula breaks down at a point where the derivative exists": "公式在导数存在的点上失效"
"a value passes through a type that can't hold it": "数值经过了无法容纳它的类型"
"some elements are masked": "部分元素被屏蔽"
"an intermediate value overflows or underflows": "中间值上溢或下溢"
"a constant is returned in place of NaN": "用常数代替了 NaN"
"NaN in the input is treated differently": "对输入中 NaN 的处理不同"
"digits are lost": "有效数字丢失"
"a different value is chosen where no derivative exists": "在不可导处选取了不同的值"
"the dtypes differ": "数据类型不同"
"the results round differently": "舍入方式不同"
"the values differ": "数值不同"
"The result of {other} is the right one.": "{other} 的结果是正确的。"
"Neither result is right.": "两种结果都不正确。"
"No experiment showed which result is right.": "实验未能判定哪种结果正确。"
"Related source": "相关源码"
"\"After\" is {build}. There, every result of this call agrees with {other}.":
  "“修改后”指 {build}。在该版本上，该调用的所有结果都与 {other} 一致。"
"\"After\" is {build}. There, this call still does not agree with {other}:":
  "“修改后”指 {build}。在该版本上，该调用仍与 {other} 不一致："
"before": "修改前"
"after": "修改后"
"{call} on {build}: {summary}": "{call} 在 {build} 上：{summary}"
"a zero has the other sign": "零的符号不同"
"Describe the bug": "问题描述"
"Expected": "期望结果"
"Got": "实际结果"
"Accept or refuse this call as {other} does.": "与 {other} 一致地接受或拒绝该调用。"
"Both results can be defended, so to agree with {other} is a choice.":
  "两种结果都说得通，是否与 {other} 对齐是一种取舍。"
"Change the formula so that it gives the true values above.": "修改公式，使其得到上表中的真值。"
"Change the formula so that it gives the values of {other}.":
  "修改公式，使其结果与 {other} 一致。"
"Choose the values of {other} at these points.": "在这些点上取与 {other} 相同的值。"
"Compute in the input's own type, or in one that holds all its values.":
  "改用输入自身的类型计算，或改用能容纳其全部取值的类型。"
"Differed before the change too: {call}: {summary}": "修改前就已存在：{call}：{summary}"
"Do the same operations in the same order and precision as {other}.":
  "按与 {other} 相同的运算、顺序和精度计算。"
"Fill the result before the kernel writes to it, or write every element.":
  "在 kernel 写入之前先初始化结果，或确保每个元素都被写入。"
"Handle this point separately, or rearrange the formula so that it stays finite there.":
  "单独处理该点，或改写公式使其在该点保持有限。"
"Have backward return this gradient.": "让反向返回该梯度。"
"In {result}: {summary} {who}": "{result}：{summary}{who}"
"Keep the intermediates in a wider type, or use a form that does not cancel.":
  "用更高精度的类型保存中间值，或改用不会发生相消的形式。"
"Make backward return the derivative of what forward computes, for these inputs too.":
  "让反向在这些输入上也返回前向结果的导数。"
"Make the kernel for this dtype compute what those for the other dtypes do.":
  "让该数据类型的 kernel 与其他数据类型的计算一致。"
"Make the rule at this boundary (a constant, a comparison or the rounding of a tie) give the values of {other}.":
  "调整该边界处的规则（常数、比较或中点的舍入方式），使结果与 {other} 一致。"
"Mask the same elements as {other} does.": "屏蔽与 {other} 相同的元素。"
"New with this change: {call}: {summary}": "由本次修改引入：{call}：{summary}"
"Nothing has to change in {side}, unless it must agree with {other}.":
  "除非必须与 {other} 对齐，否则 {side} 无需修改。"
"On {side}, {count} variations of the call were compared. Differences found: {found}.":
  "在 {side} 上比较了该调用的 {count} 个变体，发现 {found} 处差异。"
"Read the input through its strides, or make it contiguous first.": "按步长读取输入，或先将其转为连续。"
"Rearrange or scale the formula so that no intermediate leaves the range of its type.":
  "改写或缩放公式，使中间值不超出其类型的范围。"
"Return NaN for these elements, in place of the constant.": "对这些元素返回 NaN，而不是常数。"
"Return the dtype that {other} returns.": "返回与 {other} 相同的数据类型。"
"Return the shape that {other} returns.": "返回与 {other} 相同的形状。"
"Return the zero with the sign that {other} gives.": "返回与 {other} 符号相同的零。"
"Test": "单测"
"Test for NaN first and return the values of {other}; an ordered comparison with NaN is always false.":
  "先判断 NaN，并返回与 {other} 相同的值；与 NaN 的大小比较总是为假。"
"Test for infinite inputs before the general formula, and return the values of {other}.":
  "在通用公式之前先判断输入是否为无穷，并返回与 {other} 相同的值。"
"The call has to return a result, or raise an error.": "该调用应当返回结果，或者正常报错。"
"The cause was not found. A fix has to give the values of {other}.":
  "尚未找到原因。修复后的结果应与 {other} 一致。"
"The change": "如何修改"
"The change was tried as a patch in Python; no result here comes from a rebuilt kernel.":
  "该修改以 Python 补丁的形式试验；这里的结果均非来自重新编译的 kernel。"
"The comparison in full": "完整的比较结果"
"The error is raised here.": "报错位置如下。"
"The patch": "补丁"
"The result of {side} is the right one, so agreeing with {other} costs accuracy.":
  "{side} 的结果才是正确的，因此与 {other} 对齐会损失精度。"
"There is no short reproducer for this call; a smaller call may have one.":
  "该调用没有简短的复现脚本；规模更小的调用也许会有。"
"What the investigation showed": "排查得到的结论"
"a threshold or a tie is treated differently": "对阈值或中点的处理不同"
"both have the same error": "双方有相同的错误"
"infinity is treated differently": "对无穷大的处理不同"
"only one of the two raises an error": "只有一方报错"
"raises an error": "报错"
"the equivalent torch code": "等价的 torch 代码"
"the gradient is not the derivative of the output": "梯度不是输出的导数"
"torch's version of {api}": "{api} 在 torch 中的对应实现"
"{symbol}": "{symbol}"
"【TODO: say what changed in the code, and on which devices it was tested】":
  "【TODO：请说明代码的改动，以及在哪些设备上做过测试】"
"For comparison, the code of {side}:": "作为对比，{side} 的代码："
"A further result": "另一项结果"
"{build} with that patch": "打上该补丁的 {build}"
"Fix the NaN or inf that starts in {api}": "修复从 {api} 开始的 NaN 或 inf"
"Change the code around this call, so that it gets only inputs for which its result is finite.": "修改该调用周围的代码，使它只收到能得出有限结果的输入。"
"a constant in the code, {n}, changes the result": "代码中的常数 {n} 改变了结果"
"Find the constant {n} in the code. Remove it, or give it the value and the place that it has in {other}.": "在代码中找到常数 {n}。删除它，或使它的取值和位置与 {other} 一致。"
# A notebook's claim brings its own Chinese.
"{en}": "{zh}"
"This kernel computes it. The wheel only declares it, so search Paddle's source for its name.": "该结果由这个 kernel 计算。wheel 中只有它的声明，请在 Paddle 源码中按名字搜索。"
