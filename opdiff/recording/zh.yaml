"non-finite": "出现 NaN/inf"
"The first harmful NaN or inf is born in the {phase} of {api}, at {line}.":
  "第一个有害的 NaN 或 inf 产生于 {api} 的{phase}，位置是 {line}。"
"Its path: {path}.": "传播路径：{path}。"
"Its inputs were beyond the limit on memory. Record only the step that fails.":
  "它的输入超出了内存上限。请只记录出问题的那一步。"
"This call gives finite values when it runs alone. It may be random, gradients may overflow as they add up, or a custom backward may be at fault.":
  "单独运行时，该调用的结果是有限值。可能是它带有随机性、梯度在累加时溢出，或自定义的反向有误。"
"{where} is {value} at {index}, for {inputs}.": "{where} 在 {index} 处为 {value}，此时 {inputs}。"
"No recorded call computed that value, so look at the data and the weights.":
  "该值并非由任何已记录的调用算出，请检查数据和权重。"
"The result overflows {dtype}: float64 gives {value}.": "结果超出了 {dtype} 的范围：float64 给出 {value}。"
"{side} gives {value}.": "{side} 给出 {value}。"
"An intermediate is out of the range of {dtype}: float64 gives {value}.":
  "某个中间值超出了 {dtype} 的范围：float64 给出 {value}。"
"float64 does not help, but the other side avoids it.": "改用 float64 无济于事，但另一侧没有这个问题。"
"The call can't run in float64, so the cause is not known.": "该调用无法以 float64 运行，因此原因不明。"
"The inputs are so large that float64 overflows too.": "输入过大，即使用 float64 也会溢出。"
"The derivative is not finite there, and an upstream gradient of 0 makes that NaN.":
  "该处的导数不是有限值，乘以为 0 的上游梯度后得到 NaN。"
"The mathematics is undefined or infinite there, so a wider dtype does not help.":
  "数学上该处没有定义或为无穷大，因此提高精度无济于事。"
"It rounds its settings to float32, as Paddle's optimizers do. Nothing else differs.":
  "它把超参数舍入到 float32，Paddle 的优化器都是如此。其余没有差异。"
"It ran in your process, but not in a worker: {message}": "它在你的进程中可以运行，在 worker 中却不行：{message}"
"Only the first {count} calls from a line were kept.": "同一行代码只保留了前 {count} 次调用。"
"Call torch.compile inside the recording, to have it compared.": "请在记录期间调用 torch.compile，才能对它进行比较。"
"The script ended abruptly, with status {status}, so its gradients were lost.":
  "脚本异常终止（状态码 {status}），因此它的梯度没有保留。"
"The function calls {names}.": "该函数调用了 {names}。"
