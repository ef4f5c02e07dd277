"non-finite": "出现 NaN/inf"
"Its path to the loss: {path}": "它到达损失的路径：{path}"
"Its path to the gradient: {path}": "它到达梯度的路径：{path}"
"Its inputs were beyond the limit on memory. Record only the step that fails.":
  "它的输入超出了内存上限。请只记录出问题的那一步。"
"This call gives finite values when it runs alone. It may be random, gradients may overflow as they add up, or a custom backward may be at fault.":
  "单独运行时，该调用的结果是有限值。可能是它带有随机性、梯度在累加时溢出，或自定义的反向有误。"
"{where} is {value} at {index}, and {count} of its {size} elements are not finite. {text}":
  "{where} 在 {index} 处为 {value}，其 {size} 个元素中有 {count} 个不是有限值。{text}"
"It was given to this call. No recorded call computed it, so look at the data and the weights.":
  "该值是传给这次调用的，并非由任何已记录的调用算出，请检查数据和权重。"
"The true value, {value}, overflows {dtype}.": "真值为 {value}，超出了 {dtype} 的范围。"
"{side} gives {value}.": "{side} 给出 {value}。"
"An intermediate is out of the range of {dtype}: in float64 the result is {value}.":
  "某个中间值超出了 {dtype} 的范围：在 float64 下结果为 {value}。"
"float64 does not help, but the other side avoids it.": "改用 float64 无济于事，但另一侧没有这个问题。"
"The call can't run in float64, so the cause is not known.": "该调用无法以 float64 运行，因此原因不明。"
"The inputs are so large that float64 overflows too.": "输入过大，即使用 float64 也会溢出。"
"The derivative is undefined or infinite there, so a wider dtype does not help.":
  "导数在该处没有定义或为无穷大，因此提高精度无济于事。"
"The function is undefined or infinite there, so a wider dtype does not help.":
  "函数在该处没有定义或为无穷大，因此提高精度无济于事。"
"Only the first {count} calls from a line were kept.": "同一行代码只保留了前 {count} 次调用。"
"Call torch.compile inside the recording, to have it compared.": "请在记录期间调用 torch.compile，才能对它进行比较。"
"The script ended abruptly, with status {status}, so its gradients were lost.":
  "脚本异常终止（状态码 {status}），因此它的梯度没有保留。"
