chorus_test(transfer SOURCES transfer_test.cc LIBS chorus::host chorus::transfer)
