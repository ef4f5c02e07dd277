"match": "一致"
