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

# Why there is no twin
"FastEmit rescales part of the gradient, which torch can't; pass fastemit_lambda=0.0":
  "FastEmit 会缩放部分梯度，torch 无法做到；请传入 fastemit_lambda=0.0"
"Paddle counts the offset in bytes, and torch can't start inside an element":
  "Paddle 的 offset 以字节计，而 torch 不能从元素中间开始"
"Paddle doesn't document how a quotient of sparse integers is rounded":
  "Paddle 的文档未说明稀疏整数相除时如何舍入"
"Paddle doesn't document where a strided, dilated or even submanifold kernel lies":
  "Paddle 的文档未说明带步长、带空洞或尺寸为偶数的子流形卷积核的位置"
"a distance function can't be passed from Paddle to torch":
  "距离函数无法从 Paddle 传给 torch"
"norm_by_times rescales the gradient alone, which torch can't":
  "norm_by_times 只缩放梯度，torch 无法做到"
"only cuDNN's own forward can fill reserve_space":
  "只有 cuDNN 自己的前向才能填充 reserve_space"
"the arguments are in torch's order; pass ceil_mode by name":
  "参数是 torch 的顺序；请按名称传入 ceil_mode"
"the given forward result doesn't match the kernel's inputs": "给定的前向结果与 kernel 的输入不符"
"the kernel takes the forward result, which the table can't compute for this call; give its values":
  "该 kernel 需要前向结果，而算子表无法为该调用算出；请给出它的值"
"the mask doesn't select as many elements as out_grad has":
  "mask 选中的元素个数与 out_grad 不符"
"these arguments don't define the windows": "这些参数不能确定窗口"
"torch broadcasts and casts the source, and Paddle doesn't document what it does":
  "torch 会广播源 Tensor 并转换类型，而 Paddle 的文档未说明其行为"
"torch can't pad the batch or the channels": "torch 不能填充 batch 维或通道维"
"torch works on the storage, so its elements must lie in the tensor's own order":
  "torch 直接操作存储，因此 Tensor 必须是连续的"
"torch's divisor_override is a whole number":
  "torch 的 divisor_override 必须是整数"
"what the forward saved can't be computed from the other arguments": "无法由其他参数算出前向保存的值"
"with two shapes, y must be a dense bias, and a line can't say that it is":
  "形状不同时 y 必须是稠密的 bias，而调用行无法表示这一点"
"Paddle leaves the factors that are not unpacked undefined": "Paddle 未定义没有解包的因子"
"a key with None or a backward step is not translated": "含 None 或负步长的索引没有对应实现"
"a slice needs axes of the tensor, and as many starts, ends and strides as axes":
  "切片的 axes 必须是该 Tensor 的轴，且 starts、ends、strides 的个数与之相同"
"a sparse convolution has one group, and its channels last": "稀疏卷积只能有一个分组，且通道维在最后"
"a window that covers only padding has no maximum": "只覆盖填充区的窗口没有最大值"
"add_n is documented for tensors of one shape": "文档规定 add_n 的各 Tensor 形状相同"
"an axis is a number": "axis 必须是数字"
"each entry of a shape must be one number": "shape 的每一项必须是单个数字"
"frames lie along axis 0 or -1": "帧只能沿第 0 轴或第 -1 轴排列"
"increment is documented for a tensor of one element":
  "文档规定 increment 只用于单元素 Tensor"
"inplace=True overwrites an input that needs a gradient; leave it out":
  "inplace=True 会覆盖需要梯度的输入；请去掉它"
"more samples than classes": "采样数多于类别数"
"num must be the length of the axis; torch has no such argument":
  "num 必须等于该轴的长度；torch 没有这个参数"
"only floating tensors have a gradient": "只有浮点 Tensor 才有梯度"
"output_size and output_padding exclude each other":
  "output_size 与 output_padding 不能同时使用"
"padding=\"VALID\" and ceil_mode exclude each other":
  "padding=\"VALID\" 与 ceil_mode 不能同时使用"
"return_eids needs eids": "return_eids 需要 eids"
"segment_ids must be sorted": "segment_ids 必须有序"
"tensor parallelism needs several processes": "张量并行需要多个进程"
"the fifth argument is mode in some releases and inplace in others; write mode=...":
  "第五个参数在有些版本中是 mode，在另一些版本中是 inplace；请写成 mode=..."
"the input and the weight have different numbers of axes": "输入与权重的维数不同"
"the input needs a row for each number of labels emitted, from none to all":
  "对已输出标签的每种个数（从零到全部），输入都要有一行"
"the twin needs a gradient for each factor": "对应实现需要每个因子的梯度"
"the twin needs real factors, and a gradient for each": "对应实现需要实数因子及其各自的梯度"
"torch gives the indices of fractional pooling only with a kernel_size":
  "只有给定 kernel_size 时，torch 才返回分数池化的下标"
"torch has no align_mode=1, and its composition needs floats":
  "torch 没有 align_mode=1，而其组合实现需要浮点数"
"torch has no distributed attention backend": "torch 没有分布式的 attention 后端"
"torch has no fused dequantisation or smoothing": "torch 没有融合的反量化或平滑"
"torch has no fused quantisation": "torch 没有融合的量化"
"torch has no offset, and only in a square or wide matrix is its meaning documented":
  "torch 没有 offset，而文档只说明了它在方阵或宽矩阵中的含义"
"torch has no unknown lengths (-1) in a shape": "torch 的 shape 中不能有未知长度（-1）"
"torch smooths labels, and weights soft ones, only for logits":
  "只有输入为 logits 时，torch 才支持标签平滑和软标签加权"
"torch takes one probability, not a tensor of them": "torch 只接受单个概率，不接受 Tensor"
"with this random_u, rounding decides where a window ends":
  "在该 random_u 下，窗口的边界取决于舍入"
"without a tensor for mean or std, there must be a shape":
  "mean 和 std 都不是 Tensor 时，必须给出 shape"
"x must be a list of tensors": "x 必须是 Tensor 列表"
"zero padding is not neutral for a negative norm_type": "norm_type 为负时，补零会改变结果"
