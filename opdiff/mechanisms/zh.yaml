"{side} treats {name} as a constant in backward: the output depends on it, but no gradient flows back to it.":
  "{side} 在反向中把 {name} 当作常量：输出依赖于它，却没有梯度传回给它。"
"{side} gives {factor} times {right}{why}.":
  "{side} 给出的是{right}的 {factor} 倍{why}。"
"In {side}, the term that depends on {name} is {factor} times that in {right}{why}.":
  "{side} 中依赖于 {name} 的那一项是{right}中对应项的 {factor} 倍{why}。"
"{side} gives {right} for {used}, but the call has {asked}.":
  "{side} 给出的是 {used} 时的{right}，而调用传入的是 {asked}。"
"{side} rounds {asked} to {dtype}.":
  "{side} 把 {asked} 舍入成了 {dtype}。"
"{side} adds {c} under a square root: it uses sqrt(q² + {c}) in place of q = {q}.":
  "{side} 在根号内加了 {c}：用 sqrt(q² + {c}) 代替 q = {q}。"
"{side} adds {c} outside any square root: as a divisor or a factor, it uses {q} + {c} in place of {q}.":
  "{side} 在根号外加了 {c}：用 {q} + {c} 代替 {q} 作除数或因子。"
"{side} clamps {q} to at least {c} before it uses that as a divisor or a factor.":
  "{side} 先把 {q} 截断到不小于 {c}，再用作除数或因子。"
"{side} gives {right}, but {how}.":
  "{side} 给出的是{right}，但{how}。"
"{side} gives {right} for {name} {how}.":
  "{side} 给出的是 {name} {how}之后的{right}。"
"{side} computes with {name} {how}, and its result is then {how} too.":
  "{side} 计算时 {name} {how}，其结果也同样{how}。"
"In {side}, {name} has no effect: it gives {right} for {name} {how}.":
  "在 {side} 中 {name} 不起作用：它给出的是 {name} {how}时的{right}。"
"{side} gives {value} in every element: its inputs have no effect.":
  "{side} 的每个元素都是 {value}：输入不起作用。"
"{side} never writes the result: {value} is left as it was.":
  "{side} 没有写入结果：{value} 保持原样。"
"{side} returns {value} unchanged, and all else has no effect.":
  "{side} 原样返回 {value}，其余都不起作用。"
"In {side}, {name} has no effect on {where}, but in {other} it has one.":
  "在 {side} 中 {name} 对 {where} 不起作用，而在 {other} 中起作用。"
"{side} gives {value} wherever {condition}.":
  "凡是 {condition} 的位置，{side} 都给出 {value}。"
"{side} gives {right} for {a} and {b} swapped.":
  "{side} 给出的是 {a} 与 {b} 互换之后的{right}。"
"In {side}, {where} holds the values that belong in {source}.":
  "在 {side} 中，{where} 里放的是本属于 {source} 的值。"
"{side} overwrites where it should add: of the terms that meet in one element, only {which} is kept.":
  "{side} 在应当累加的地方做了覆盖：落到同一元素的各项中只保留了{which}。"
"{side} gives the whole gradient to each of the tied elements, and {other} shares it among them.":
  "{side} 把完整的梯度给了每个并列的元素，而 {other} 在它们之间平分。"
"{side} adds up {name} in a {dtype} accumulator, which rounds after every addition.":
  "{side} 用 {dtype} 累加器对 {name} 求和，每加一次就舍入一次。"
"{side} computes {formula}.":
  "{side} 计算的是 {formula}。"
"{side} computes {formula} in {dtype}.":
  "{side} 以 {dtype} 计算 {formula}。"
"{side} computes {formula} in {dtype}, and {part} overflows.":
  "{side} 以 {dtype} 计算 {formula}，其中 {part} 溢出。"
"{side} gives r {sign} {name}, where r is {right}.":
  "{side} 给出的是 r {sign} {name}，其中 r 是{right}。"
"{side} subtracts large squares, as in E[x²] - E[x]²: its error grows with the square of the mean of {names}, although the true result doesn't depend on that mean.":
  "{side} 像 E[x²] - E[x]² 那样让两个很大的平方相减：误差随 {names} 均值的平方增长，而真实结果与该均值无关。"
"{side} adds {c} to a square: it divides by q² + {c} in place of q², where q = {q}.":
  "{side} 在平方上加了 {c}：用 q² + {c} 代替 q² 作除数，其中 q = {q}。"
"the true result": "真实结果"
"the result of {other}": " {other} 的结果"
"{side} is wrong": "{side} 有误"
"{first} {second}": "{first}{second}"
"the number of elements of {name} that are not {value}": "{name} 中不等于 {value} 的元素个数"
"the number of elements of {name}": "{name} 的元素个数"
"{count} for each element of {where}": "{where} 每个元素对应的 {count}"
"{count} minus 1": "{count} 减 1"
": in this call, that equals ({a}) / ({b})": "：在本次调用中，这等于 ({a}) / ({b})"
": it divides by {b} ({n}) once too often, or fails to multiply by it": "：它多除了一次 {b}（{n}），或少乘了一次"
": it fails to divide by {a} ({m}), or multiplies by it once too often": "：它少除了一次 {a}（{m}），或多乘了一次"
": it divides by {b} ({n}), and not by {a} ({m})": "：它除以的是 {b}（{n}），而不是 {a}（{m}）"
"the inputs": "各输入"
"the upstream gradient of {where}": "{where} 的上游梯度"
"set to {c}": "被设为 {c}"
"conjugated": "取了共轭"
"without the imaginary part": "丢掉了虚部"
"transposed (axes {a} and {b})": "被转置（轴 {a} 与 {b}）"
"transposed, and read in the old shape": "被转置后按原形状读取"
"written in column-major order": "按列主序写入"
"all axes": "所有轴"
"axis {axis}": "轴 {axis} "
"reversed along {axis}": "沿{axis}反转"
"rolled by {k} along {axis}": "沿{axis}循环移动了 {k} 位"
"with the last {k} of {n} places along {axis} taken as 0": "沿{axis}的 {n} 个位置中最后 {k} 个被丢掉（按 0 计）"
"with the first place along {axis} taken as 0": "沿{axis}的第一个位置被丢掉（按 0 计）"
"reversed along the last two axes": "沿最后两个轴反转"
"negated": "取了相反数"
"without the sign": "丢掉了符号"
"rounded to {dtype}": "被舍入到 {dtype}"
"truncated to {dtype}": "被截断到 {dtype}"
"with {c} in place of NaN": "其中的 NaN 被换成 {c}"
"moved up by a tiny step": "略微增大"
"moved down by a tiny step": "略微减小"
"moved away from 0 by a tiny step": "略微远离 0"
"with ties broken in favour of {which}": "并列时偏向{which}"
"the first": "第一个"
"the last": "最后一个"
"its terms": "各项"
"clamped to at least {c} after its maximum is subtracted": "减去最大值后被截断到不小于 {c}"
"clamped to at least {c}": "被截断到不小于 {c}"
"clamped to at most {c}": "被截断到不大于 {c}"
"clamped to [-{c}, {c}]": "被截断到 [-{c}, {c}]"
"clamped to [{c}, 1 - {c}]": "被截断到 [{c}, 1 - {c}]"
"with {c} added": "加上了 {c}"
"multiplied by {c}": "乘以了 {c}"
"{name} is NaN": "{name} 为 NaN"
"{name} is infinite": "{name} 为无穷"
"{a} {sign} {b}": "{a} {sign} {b}"
"|{name}|": "|{name}|"
"the divisor of g": "g 的除数"
