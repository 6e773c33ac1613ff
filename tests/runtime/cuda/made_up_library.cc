// Two libraries for the tests of searching. One links the other, and records no path to it.

extern "C" int MadeUpCompanion();

#ifdef CHORUS_COMPANION
int MadeUpCompanion() { return 41; }
#else
extern "C" int MadeUpAnswer() { return MadeUpCompanion() + 1; }
#endif
