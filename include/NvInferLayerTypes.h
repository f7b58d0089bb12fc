#pragma once

// The enumerations that layers are described with.

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

/// A layer can be cast to the interface that its type names.
enum class LayerType : int32_t {
  kCONVOLUTION,
  kCAST,
  kACTIVATION,
  kPOOLING,
  kLRN,
  kSCALE,
  kSOFTMAX,
  kDECONVOLUTION,
  kCONCATENATION,
  kELEMENTWISE,
  kPLUGIN,
  kUNARY,
  kPADDING,
  kSHUFFLE,
  kREDUCE,
  kTOPK,
  kGATHER,
  kMATRIX_MULTIPLY,
  kRAGGED_SOFTMAX,
  kCONSTANT,
  kIDENTITY,
  kPLUGIN_V2,
  kSLICE,
  kSHAPE,
  kPARAMETRIC_RELU,
  kRESIZE,
  kTRIP_LIMIT,
  kRECURRENCE,
  kITERATOR,
  kLOOP_OUTPUT,
  kSELECT,
  kFILL,
  kQUANTIZE,
  kDEQUANTIZE,
  kCONDITION,
  kCONDITIONAL_INPUT,
  kCONDITIONAL_OUTPUT,
  kSCATTER,
  kEINSUM,
  kASSERTION,
  kONE_HOT,
  kNON_ZERO,
  kGRID_SAMPLE,
  kNMS,
  kREVERSE_SEQUENCE,
  kNORMALIZATION,
  kPLUGIN_V3,
  kSQUEEZE,
  kUNSQUEEZE,
  kCUMULATIVE,
  kDYNAMIC_QUANTIZE,  ///< No layer has this type, nor the next.
  kATTENTION_INPUT,
  kATTENTION_OUTPUT,
  kROTARY_EMBEDDING,  ///< No layer has this type, nor the next three.
  kKVCACHE_UPDATE,
  kMOE,
  kDIST_COLLECTIVE,
  kFULLY_CONNECTED = 100,
  kRNN_V2 = 101,
  kONNX_NODE = 102,  ///< A node of a parsed model that no one layer of the others matches: a plain ILayer.
};
INGOT_ENUM_MAX(LayerType, kDIST_COLLECTIVE)

enum class ActivationType : int32_t {
  kRELU,
  kSIGMOID,
  kTANH,
  kLEAKY_RELU,  ///< x, or alpha * x below 0.
  kELU,         ///< x, or alpha * (exp(x) - 1) below 0.
  kSELU,        ///< beta * ELU.
  kSOFTSIGN,
  kSOFTPLUS,          ///< alpha * log(exp(beta * x) + 1)
  kCLIP,              ///< To [alpha, beta].
  kHARD_SIGMOID,      ///< alpha * x + beta, clipped to [0, 1].
  kSCALED_TANH,       ///< alpha * tanh(beta * x)
  kTHRESHOLDED_RELU,  ///< x where it exceeds alpha, else 0.
  kGELU_ERF,
  kGELU_TANH,
};
INGOT_ENUM_MAX(ActivationType, kGELU_TANH)

enum class ElementWiseOperation : int32_t {
  kSUM,
  kPROD,
  kMAX,
  kMIN,
  kSUB,
  kDIV,
  kPOW,
  kFLOOR_DIV,
  kAND,
  kOR,
  kXOR,
  kEQUAL,
  kGREATER,
  kLESS,
};

enum class UnaryOperation : int32_t {
  kEXP,
  kLOG,
  kSQRT,
  kRECIP,
  kABS,
  kNEG,
  kSIN,
  kCOS,
  kTAN,
  kSINH,
  kCOSH,
  kASIN,
  kACOS,
  kATAN,
  kASINH,
  kACOSH,
  kATANH,
  kCEIL,
  kFLOOR,
  kERF,
  kNOT,
  kSIGN,
  kROUND,
  kISINF,
  kISNAN,
};

enum class PaddingMode : int32_t {
  kEXPLICIT_ROUND_DOWN,
  kEXPLICIT_ROUND_UP,
  kSAME_UPPER,  ///< Pads so that the output is the input over the stride; an odd element goes at the end.
  kSAME_LOWER,
  kCAFFE_ROUND_DOWN,
  kCAFFE_ROUND_UP,  ///< Rounds up, but drops a window that would start in the padding.
};

enum class PoolingType : int32_t { kMAX, kAVERAGE, kMAX_AVERAGE_BLEND };
enum class ScaleMode : int32_t { kUNIFORM, kCHANNEL, kELEMENTWISE };
enum class ReduceOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kAVG };
enum class CumulativeOperation : int32_t { kSUM };
enum class TopKOperation : int32_t { kMAX, kMIN };
enum class MatrixOperation : int32_t { kNONE, kTRANSPOSE, kVECTOR };
enum class GatherMode : int32_t { kDEFAULT, kELEMENT, kND };
enum class ScatterMode : int32_t { kELEMENT, kND };
enum class FillOperation : int32_t { kLINSPACE, kRANDOM_UNIFORM, kRANDOM_NORMAL };
enum class BoundingBoxFormat : int32_t { kCORNER_PAIRS, kCENTER_SIZES };
enum class LoopOutput : int32_t { kLAST_VALUE, kCONCATENATE, kREVERSE };
enum class TripLimit : int32_t { kCOUNT, kWHILE };
enum class AttentionNormalizationOp : int32_t { kNONE, kSOFTMAX };

enum class RNNOperation : int32_t { kRELU, kTANH, kLSTM, kGRU };
enum class RNNDirection : int32_t { kUNIDIRECTION, kBIDIRECTION };
/// kSKIP adds the input to the first layer's gates as it is, with no weights.
enum class RNNInputMode : int32_t { kLINEAR, kSKIP };
/// An LSTM has kINPUT, kOUTPUT, kFORGET and kCELL; a GRU kUPDATE, kRESET and kHIDDEN; the others kINPUT alone.
enum class RNNGateType : int32_t { kINPUT, kOUTPUT, kFORGET, kUPDATE, kRESET, kCELL, kHIDDEN };

/// What is read beyond the edge of a tensor.
enum class SampleMode : int32_t { kSTRICT_BOUNDS, kWRAP, kCLAMP, kFILL, kREFLECT, kDEFAULT = kSTRICT_BOUNDS };
using SliceMode = SampleMode;

enum class InterpolationMode : int32_t { kNEAREST, kLINEAR, kCUBIC };
using ResizeMode = InterpolationMode;
enum class ResizeCoordinateTransformation : int32_t { kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL };
/// Where an output axis of one element samples: where the formula says, or at the first element.
enum class ResizeSelector : int32_t { kFORMULA, kUPPER };
enum class ResizeRoundMode : int32_t { kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL };

/// Axis i of the result is axis order[i] of the operand.
struct Permutation {
  int32_t order[Dims::MAX_DIMS];
};

}  // namespace nvinfer1
