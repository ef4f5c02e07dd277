"With +0 or a tiny negative number in place of the inputs that are -0, the sides agree.":
  "把输入中的 -0 换成 +0 或极小的负数后，两侧一致。"
"The sides give opposite infinities, in float64 too, and agree wherever they are finite: they divide by zeros of opposite sign.":
  "两侧给出符号相反的无穷大，float64 下也是如此，而结果有限时两侧一致：它们除以了符号相反的零。"
"With tiny numbers of the same sign in place of the zeros, both sides give the right side's sign.":
  "把零换成同号的极小数后，两侧结果的符号都与正确的一侧相同。"
"These elements differ only in the sign of a zero, which a later division would show.":
  "这些元素仅零的符号不同，后续的除法会使其显现。"
"The results are equal, but some zeros have the other sign.": "结果相等，但部分零的符号不同。"
"apart by the sign of zeros only": "仅零的符号不同"
"a zero has the other sign": "零的符号不同"
"both sides have the same error": "两侧有相同的错误"
"any number in place of the NaN": "用任意数代替 NaN"
"The values of {side} are the other side's, rounded up in {dtype} until they wrap around.":
  "{side} 的值是另一侧的值在 {dtype} 中向上舍入后溢出回绕的结果。"
"{side} documents which dtypes it promotes, and these are not among them.":
  "{side} 的文档列出了可以提升的 dtype，这些 dtype 不在其中。"
"equal after a conversion": "转换后相等"
"The gradient is zero only at these inputs: on others, that of {side} is not.":
  "梯度只在这些输入处为零：在其他输入处，{side} 的梯度不为零。"
