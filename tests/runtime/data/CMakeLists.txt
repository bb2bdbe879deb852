allot_test(data_tests DatasetTest.cpp SafetensorsTest.cpp WeightsTest.cpp LINK allot_data)
