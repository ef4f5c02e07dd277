"extent": "范围"
"refused": "报错拒绝"
"silent": "无提示"
