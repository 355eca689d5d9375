// wgmma names each of its accumulators, four for every eight columns, so its operand lists are
// built by macros. MORE_w(X) gives X the operand numbers of those beyond the first four, 3 to 6.
#pragma once

#define MORE_8(X)
#define MORE_16(X) MORE_8(X) X(7, 8, 9, 10)
#define MORE_24(X) MORE_16(X) X(11, 12, 13, 14)
#define MORE_32(X) MORE_24(X) X(15, 16, 17, 18)
#define MORE_40(X) MORE_32(X) X(19, 20, 21, 22)
#define MORE_48(X) MORE_40(X) X(23, 24, 25, 26)
#define MORE_56(X) MORE_48(X) X(27, 28, 29, 30)
#define MORE_64(X) MORE_56(X) X(31, 32, 33, 34)
#define MORE_72(X) MORE_64(X) X(35, 36, 37, 38)
#define MORE_80(X) MORE_72(X) X(39, 40, 41, 42)
#define MORE_88(X) MORE_80(X) X(43, 44, 45, 46)
#define MORE_96(X) MORE_88(X) X(47, 48, 49, 50)
#define MORE_104(X) MORE_96(X) X(51, 52, 53, 54)
#define MORE_112(X) MORE_104(X) X(55, 56, 57, 58)
#define MORE_120(X) MORE_112(X) X(59, 60, 61, 62)
#define MORE_128(X) MORE_120(X) X(63, 64, 65, 66)
#define MORE_136(X) MORE_128(X) X(67, 68, 69, 70)
#define MORE_144(X) MORE_136(X) X(71, 72, 73, 74)
#define MORE_152(X) MORE_144(X) X(75, 76, 77, 78)
#define MORE_160(X) MORE_152(X) X(79, 80, 81, 82)
#define MORE_168(X) MORE_160(X) X(83, 84, 85, 86)
#define MORE_176(X) MORE_168(X) X(87, 88, 89, 90)
#define MORE_184(X) MORE_176(X) X(91, 92, 93, 94)
#define MORE_192(X) MORE_184(X) X(95, 96, 97, 98)
#define MORE_200(X) MORE_192(X) X(99, 100, 101, 102)
#define MORE_208(X) MORE_200(X) X(103, 104, 105, 106)
#define MORE_216(X) MORE_208(X) X(107, 108, 109, 110)
#define MORE_224(X) MORE_216(X) X(111, 112, 113, 114)
#define MORE_232(X) MORE_224(X) X(115, 116, 117, 118)
#define MORE_240(X) MORE_232(X) X(119, 120, 121, 122)
#define MORE_248(X) MORE_240(X) X(123, 124, 125, 126)
#define MORE_256(X) MORE_248(X) X(127, 128, 129, 130)

#define FOR_EACH_WIDTH(X)                                                                 \
    X(8) X(16) X(24) X(32) X(40) X(48) X(56) X(64) X(72) X(80) X(88) X(96) X(104) X(112)  \
    X(120) X(128) X(136) X(144) X(152) X(160) X(168) X(176) X(184) X(192) X(200) X(208)   \
    X(216) X(224) X(232) X(240) X(248) X(256)
