"With eps=0, Paddle gives NaN outside [0, 1], and torch clamps to [0, 1] first.":
  "eps=0 时，Paddle 在 [0, 1] 之外给出 NaN，torch 则先截断到 [0, 1]。"
"torch rounds a half to the even neighbour; Paddle promises only a nearest value, which both neighbours are.":
  "torch 把正中的值舍入到偶数；Paddle 只承诺取最近的值，而两侧的整数都符合。"
"Paddle promotes between tensors only if both are floating or one is complex; torch promotes all dtypes.":
  "Paddle 仅在两个 Tensor 都是浮点或其一为复数时做类型提升；torch 对所有 dtype 都做提升。"
"Paddle documents zeros for the row at padding_idx, and torch the stored row. Neither trains it.":
  "对 padding_idx 所在的行，Paddle 规定输出全零，torch 规定输出存储的值。双方都不训练该行。"
"With soft labels Paddle weights each sample by its expected class weight, and torch weights each class.":
  "使用软标签时，Paddle 按类别权重的期望对每个样本加权，torch 则对每个类别加权。"
"torch documents that it floors each norm at eps; Paddle promises only to avoid a division by zero.":
  "torch 规定对每个范数分别取 eps 下限；Paddle 只承诺避免除以零。"
"the signs, or the basis, of the singular vectors": "奇异向量的符号或基的选取"
"the signs, or the basis, of the eigenvectors": "特征向量的符号或基的选取"
"the order of the eigenvalues, or the phases of their vectors": "特征值的顺序或特征向量的相位"
"the signs of the rows of R and the columns of Q": "矩阵 R 各行与 Q 各列的符号"
"the choice among equally large pivots": "等大主元之间的选择"
"the indices of tied maxima": "并列最大值的下标"
"indices of equal elements": "相等元素的下标"
"the order of equal elements": "相等元素的顺序"
"indices of equal elements, or the order of an unsorted result": "相等元素的下标或未排序结果的顺序"
"the choice among the most frequent elements": "多个众数之间的选择"
"Paddle and torch document different dtypes for this result.":
  "Paddle 与 torch 的文档为该结果规定了不同的 dtype。"
"Paddle updates the running variance with the biased estimate, and torch with the unbiased one.":
  "Paddle 用有偏估计更新滑动方差，torch 则用无偏估计。"
"Paddle documents the running statistics of instance_norm as obsolete, and torch updates them.":
  "Paddle 的文档说明 instance_norm 的滑动统计量已废弃，torch 则会更新它们。"
"Paddle documents the class weight inside the hinge and its power, and torch outside.":
  "Paddle 的文档把类别权重放在 hinge 及其幂之内，torch 则放在其外。"
