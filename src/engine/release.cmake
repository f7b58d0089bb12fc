# Writes OUTPUT, a source file that names the release and digests the files listed in SOURCES_FILE.
file(STRINGS ${SOURCES_FILE} sources ENCODING UTF-8)
set(digests "")
foreach(source IN LISTS sources)
  file(SHA1 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA1 digest "${digests}")
string(SUBSTRING ${digest} 0 8 digest)
file(WRITE ${OUTPUT} "namespace ingot {
extern const char kRelease[] = \"${VERSION}\";
extern const char kPlanRelease[] = \"${VERSION}+${digest}\";
}
")
