"Not recorded, and so not checked: {places}.": "未记录，因此未检查：{places}。"
"{side} has no kernel for this dtype here, so its float64 results were rounded.":
  "{side} 在本机没有该 dtype 的 kernel，因此使用其 float64 结果舍入后的值。"
"No values were given for {names}, so those of seed {seed} were used. If the recorded run had others, this finding is void.":
  "未提供 {names} 的取值，因此使用了种子 {seed} 生成的值。若记录时的取值与之不同，此结论无效。"
"To judge the kernel of a GPU machine, `opdiff dump LINE` writes a script to run there, and `opdiff check dump.npz` reads its results; opdiff.Recorded takes arrays that you already have.":
  "要检查 GPU 机器上的 kernel，可用 `opdiff dump LINE` 生成在该机器上运行的脚本，再用 `opdiff check dump.npz` 读取其结果；已有的数组可交给 opdiff.Recorded。"
"{dump} {side} has this dtype here: `--subject {side} --audit` holds it against the true values.":
  "{dump}{side} 在本机支持该 dtype：`--subject {side} --audit` 可将其与真值对照。"
"The gradients of {side} are finite differences. Within their error, the subject's values stand for them.":
  "{side} 的梯度由有限差分得到。在其误差范围内，以被测方的值代替。"
"At {count} of the elements, a kink, a jump or a value that isn't finite leaves the gradient open.":
  "有 {count} 个元素因不可导点、跳变或非有限值而无法确定梯度。"
"The gradients agree with finite differences.": "梯度与有限差分一致。"
"{count} of {size} arrays differ.": "{size} 个数组中有 {count} 个不同。"
"{count} of {size} arrays differ beyond their last digits, and {slight} only in those.":
  "{size} 个数组中有 {count} 个的差异超出末几位，{slight} 个仅末几位不同。"
"{text} The first to differ is {name}.": "{text}第一个不同的是 {name}。"
"mismatches": "不一致的元素"
"max abs / largest value": "最大绝对误差 / 最大值"
"uint16 was compared as integers. If it is Paddle's bfloat16, pass the tensors, or view the arrays as ml_dtypes.bfloat16.": "uint16 是按整数比较的。如果它是 Paddle 的 bfloat16，请直接传入张量，或将数组 view 为 ml_dtypes.bfloat16。"
