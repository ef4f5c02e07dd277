# Sentences that only results saved by an earlier release hold.
"Some inputs are so small that their squares underflow even float64. With those raised, the sides agree.":
  "部分输入过小，其平方在 float64 下也会下溢。把这些输入调大后，双方结果一致。"
"The inputs are exact, and the outputs have not one digit in common.":
  "输入是精确值，而双方的输出连一位有效数字都不相同。"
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
"The 16-bit CPU kernel of {side} is inexact in {places}, so its float64 results were rounded instead.":
  "{side} 的 16 位 CPU kernel 在 {places} 上不够精确，因此改用其 float64 结果舍入后的值。"
